/**
 * Publishes events to a hub, consumes them and manages the hub. Start with {@link
 * changehub.Client}.
 *
 * <p>What the hub or the network causes is an {@link io.grpc.StatusRuntimeException}. An argument
 * that cannot be sent is an {@link java.lang.IllegalArgumentException}, and the use of something
 * closed an {@link java.lang.IllegalStateException}.
 */
package changehub;
