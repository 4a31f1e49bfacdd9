package changehub;

import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Stream;

/** Joins the pages of a listing. */
final class Pages {
  private Pages() {}

  /** Fetches the first page at once, and each other when the stream gets to it. */
  static <P, T> Stream<T> stream(
      Function<String, P> fetch, Function<P, List<T>> items, Function<P, String> nextToken) {
    Function<P, P> next =
        page -> nextToken.apply(page).isEmpty() ? null : fetch.apply(nextToken.apply(page));
    return Stream.iterate(fetch.apply(""), Objects::nonNull, next::apply)
        .flatMap(page -> items.apply(page).stream());
  }
}
