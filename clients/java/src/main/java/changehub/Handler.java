package changehub;

/**
 * Does a consumer's work for a delivery, or for a list of them.
 *
 * @param <T> what one call is given
 */
@FunctionalInterface
public interface Handler<T> {
  /**
   * Returns to acknowledge.
   *
   * @throws Exception to make the hub retry; a {@link HandlerException} chooses otherwise
   */
  void handle(T received) throws Exception;
}
