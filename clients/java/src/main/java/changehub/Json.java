package changehub;

import java.util.Objects;

/**
 * A field's value that is a JSON array or object. It stays text, so no number loses a digit.
 *
 * @param text the array or object, which the hub checks
 */
public record Json(String text) {
  /** Refuses null. */
  public Json {
    Objects.requireNonNull(text, "text");
  }

  @Override
  public String toString() {
    return text;
  }
}
