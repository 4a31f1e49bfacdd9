package changehub;

import java.util.Objects;

/** The hub's rules for names and strings. */
final class Text {
  static final String BYTE_ORDER_MARK = Character.toString(0xfeff);

  private Text() {}

  /** Lowers only ASCII letters, as the hub does. */
  static String fold(String text) {
    char[] chars = text.toCharArray();
    for (int i = 0; i < chars.length; i++) {
      if (chars[i] >= 'A' && chars[i] <= 'Z') {
        chars[i] = Character.toLowerCase(chars[i]);
      }
    }
    return new String(chars);
  }

  /** Reads "*" in the pattern as any run of characters. */
  static boolean matches(String pattern, String name) {
    int star = pattern.indexOf('*');
    if (star < 0) {
      return pattern.equals(name);
    }
    if (!name.regionMatches(0, pattern, 0, star)) {
      return false;
    }
    int at = star;
    for (int next; (next = pattern.indexOf('*', star + 1)) >= 0; star = next) {
      at = name.indexOf(pattern.substring(star + 1, next), at);
      if (at < 0) {
        return false;
      }
      at += next - star - 1;
    }
    String last = pattern.substring(star + 1);
    return name.length() - at >= last.length() && name.endsWith(last);
  }

  /** Refuses half a surrogate pair, for which protobuf would send a question mark. */
  static String exact(String what, String text) {
    Objects.requireNonNull(text, what);
    for (int i = 0; i < text.length(); i++) {
      if (Character.isSurrogate(text.charAt(i))
          && Character.isBmpCodePoint(text.codePointAt(i++))) {
        throw new IllegalArgumentException(
            what
                + " has half a surrogate pair, which UTF-8 cannot hold; cut it between characters");
      }
    }
    return text;
  }
}
