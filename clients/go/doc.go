// Package changehub publishes events to a changehub hub, consumes them, and manages the hub.
//
// [Connect] gives a [Client]. From it come a [Publisher], which batches and retries without doubling or reordering
// events, and a [Consumer], which hands each event to a handler or a loop at least once. The generated messages and
// stubs are in [changehub/hubpb].
package changehub
