/// <reference lib="es2022" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />
export { connect } from "./client.js";
export type { Client, EntryFilter, JournalEntry, TailOptions } from "./client.js";
export type { Consumer, ConsumerOptions } from "./consumer/consumer.js";
export { RejectError, RetryError, UnavailableError } from "./consumer/outcome.js";
export type { DelayOptions, Received } from "./consumer/outcome.js";
export type { Delivery } from "./delivery.js";
export { type Code, HubError, PublishStoppedError, RefusedError } from "./errors.js";
export type { Fields, HubEvent, NewEvent, NewValue, Operation, Origin, Value } from "./event.js";
export type { CallOptions, ConnectOptions, TlsOptions } from "./options.js";
export type { Publisher, PublisherOptions, Totals } from "./publisher/publisher.js";
export { type Selection, subscription } from "./selector.js";
export { Decimal } from "./values/decimal.js";
export { Json, type JsonValue } from "./values/json.js";
export { Timestamp } from "./values/timestamp.js";
