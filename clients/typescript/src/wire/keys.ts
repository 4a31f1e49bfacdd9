// The encoded keys of the fields on the hot path. The generated code takes several times as long over them, and reads
// maps into objects with a prototype. test/wire.test.ts holds the two against each other.
const varint = (field: number) => field << 3;
const fixed64 = (field: number) => (field << 3) | 1;
const sized = (field: number) => (field << 3) | 2;

export const EVENT = {
  publisher: sized(1),
  name: sized(2),
  operation: varint(3),
  before: sized(4),
  after: sized(5),
  keyFields: sized(6),
  id: sized(7),
  time: sized(8),
  origin: sized(9),
  company: sized(10),
  division: sized(11),
  attributes: sized(12),
  payload: sized(13),
  contentType: sized(14),
  orderingKey: sized(15),
  priority: varint(16),
  ttlMs: sized(17),
};
export const ORIGIN = { program: sized(1), initialProgram: sized(2), user: sized(3), transaction: sized(4) };
export const VALUE = {
  null: varint(1),
  bool: varint(2),
  int: varint(3),
  double: fixed64(4),
  string: sized(5),
  bytes: sized(6),
  decimal: sized(7),
  timestamp: sized(8),
  json: sized(9),
};
export const DELIVERY = {
  offset: varint(1),
  sequence: varint(2),
  event: sized(3),
  attempt: varint(4),
  acceptTime: sized(5),
  lease: varint(6),
  journal: fixed64(7),
  requeues: varint(8),
};
export const MAP_ENTRY = { key: sized(1), value: sized(2) };
/** Timestamp and Duration. */
export const TIME = { seconds: varint(1), nanos: varint(2) };
export const PUBLISH_REQUEST = { events: sized(1) };
export const SUBSCRIBE_REQUEST = { settle: sized(2) };
export const SETTLEMENT = { ack: varint(1) };
export const SUBSCRIBE_RESPONSE = { deliveries: sized(1), rewound: varint(2) };
export const TAIL_RESPONSE = { deliveries: sized(1), skipped: varint(2) };
export const SEARCH_RESPONSE = { entries: sized(1), nextPageToken: sized(2) };
export const ENTRY = { delivery: sized(1), state: varint(2), failure: sized(3), failureTime: sized(4) };
