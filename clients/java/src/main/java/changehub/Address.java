package changehub;

import java.util.Map;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Where a hub is. The scheme is "http", "https" or empty. */
record Address(String scheme, String host, int port) {
  private static final Pattern FORM =
      Pattern.compile(
          "(?:(https?)://)?(\\[[0-9a-f:.]+]|[a-z0-9._-]*[a-z.][a-z0-9._-]*)(?::([0-9]{1,5}))?/?");
  private static final Map<String, Integer> DEFAULT_PORTS =
      Map.of("", 7440, "http", 80, "https", 443);

  static Address parse(String address) {
    if (address.contains("@")) {
      throw new IllegalArgumentException("a hub's address takes no user or password; give a token");
    }
    Matcher parts = FORM.matcher(Text.fold(address.strip()));
    if (parts.matches()) {
      String scheme = Objects.requireNonNullElse(parts.group(1), "");
      int port =
          parts.group(3) == null ? DEFAULT_PORTS.get(scheme) : Integer.parseInt(parts.group(3));
      if (port > 0 && port <= 65535) {
        return new Address(scheme, parts.group(2), port);
      }
    }
    throw new IllegalArgumentException(
        "\"" + address + "\" is not a hub's address; write HOST:PORT or https://HOST:PORT");
  }

  @Override
  public String toString() {
    return host + ":" + port;
  }
}
