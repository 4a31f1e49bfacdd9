package changehub;

import changehub.v1.Subscription;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/** Reads the short form of a subscription. */
public final class Selector {
  /** In the order of the operations' numbers, from 1. */
  private static final String LETTERS = "cudsxfqrlt";

  private static final Map<String, Integer> M3_PRIORITIES = Map.of("p1", 1, "p2", 5, "p3", 9);

  private Selector() {}

  /**
   * Reads PUBLISHER:NAME[:OPERATIONS], such as "shop:order*:CU", or "*" for all, or M3's long form
   * "M3:OOHEAD:CUD:false:P2". Operations are letters, words with commas between them, or "*".
   */
  public static Subscription parse(String selector) {
    String[] parts = Text.exact("the selector", selector).strip().split("\\s*:\\s*", -1);
    if (parts.length == 1 && parts[0].equals("*")) {
      return Subscription.newBuilder().setPublisher("*").setName("*").build();
    }
    if (parts.length == 1) {
      throw invalid(
          selector, "write PUBLISHER:NAME[:OPERATIONS], such as shop:orders:CU, or * for all");
    }
    // An empty part is more often an unset variable than a wish for everything.
    if (parts[0].isEmpty() || parts[1].isEmpty()) {
      throw invalid(selector, "its publisher or name is empty; write * for any");
    }
    if (parts.length > 5 || parts.length > 3 && !Text.fold(parts[3]).matches("true|false")) {
      throw invalid(selector, "it has too many parts; the longest form is M3:OOHEAD:CUD:false:P2");
    }
    Subscription.Builder result =
        Subscription.newBuilder().setPublisher(parts[0]).setName(parts[1]);
    if (parts.length == 5) {
      Integer priority = M3_PRIORITIES.get(Text.fold(parts[4]));
      if (priority == null) {
        throw invalid(selector, "its priority is not P1, P2 or P3");
      }
      result.setPriority(priority);
    }
    if (parts.length > 2 && !parts[2].equals("*")) {
      Stream.of(parts[2].split(",", -1))
          .flatMap(part -> operations(selector, Text.fold(part.strip())).stream())
          .distinct()
          .forEach(result::addOperationsValue);
    }
    return result.build();
  }

  private static List<Integer> operations(String selector, String text) {
    String word = text.equals("insert") ? "create" : text;
    for (Operation operation : Operation.values()) {
      if (operation != Operation.UNKNOWN && Text.fold(operation.name()).equals(word)) {
        return List.of(operation.number());
      }
    }
    List<Integer> numbers = text.chars().mapToObj(letter -> LETTERS.indexOf(letter) + 1).toList();
    if (numbers.isEmpty() || numbers.contains(0)) {
      throw invalid(
          selector,
          "\""
              + text
              + "\" names no operations; use *, letters of CUDSXFQRLT, or words like create");
    }
    return numbers;
  }

  private static IllegalArgumentException invalid(String selector, String cause) {
    return new IllegalArgumentException("\"" + selector + "\" is not a selector: " + cause);
  }
}
