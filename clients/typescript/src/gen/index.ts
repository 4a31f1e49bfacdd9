export * from "./changehub/v1/access_pb.js";
export * from "./changehub/v1/admin_pb.js";
export * from "./changehub/v1/backup_pb.js";
export * from "./changehub/v1/event_pb.js";
export * from "./changehub/v1/handler_pb.js";
export * from "./changehub/v1/hub_pb.js";
export * from "./changehub/v1/overview_pb.js";
export * from "./changehub/v1/subscriber_pb.js";
