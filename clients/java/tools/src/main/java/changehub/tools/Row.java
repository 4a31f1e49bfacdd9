package changehub.tools;

import java.math.BigDecimal;
import java.util.HashMap;
import java.util.Map;

/** Sixteen fields. Two of these make an event of about 600 bytes. */
record Row(
    long cono,
    long orno,
    String itno,
    String itds,
    String stat,
    String resp,
    String unms,
    String itgr,
    String itty,
    String cucd,
    BigDecimal pupr,
    BigDecimal sapr,
    double grwe,
    long rgdt,
    long chno,
    String chid) {
  static Row of(long number, String status) {
    return new Row(
        100,
        number,
        "A-100245",
        "Hex bolt M8x40, zinc plated",
        status,
        "BUYER1",
        "PCS",
        "FASTENERS",
        "Z10",
        "EUR",
        BigDecimal.valueOf(1250, 2),
        BigDecimal.valueOf(129950, 2),
        0.125,
        20250301,
        7,
        "PLANNER2");
  }

  Map<String, Object> toMap() {
    Map<String, Object> map = new HashMap<>(32);
    map.put("cono", cono);
    map.put("orno", orno);
    map.put("itno", itno);
    map.put("itds", itds);
    map.put("stat", stat);
    map.put("resp", resp);
    map.put("unms", unms);
    map.put("itgr", itgr);
    map.put("itty", itty);
    map.put("cucd", cucd);
    map.put("pupr", pupr);
    map.put("sapr", sapr);
    map.put("grwe", grwe);
    map.put("rgdt", rgdt);
    map.put("chno", chno);
    map.put("chid", chid);
    return map;
  }
}
