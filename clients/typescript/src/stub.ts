import { type DescMessage, type DescService, fromBinary } from "@bufbuild/protobuf";
import type { MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { type Connection, encode } from "./connection.js";
import { createExactly } from "./message.js";
import type { CallOptions } from "./options.js";

type Call<Method> = Method extends {
  methodKind: infer Kind;
  input: infer Input extends DescMessage;
  output: infer Output extends DescMessage;
}
  ? (
      request: MessageInitShape<Input>,
      options?: CallOptions,
    ) => Kind extends "unary" ? Promise<MessageShape<Output>> : AsyncIterable<MessageShape<Output>>
  : never;

/** A service's calls that take one request, with the generated messages. They retry nothing. */
export type Stub<Service extends DescService> = {
  readonly [
    Name in keyof Service["method"] as Service["method"][Name] extends {
      methodKind: "unary" | "server_streaming";
    }
      ? Name
      : never
  ]: Call<Service["method"][Name]>;
};

/** @internal */
export function makeStub<Service extends DescService>(service: Service, connection: Connection): Stub<Service> {
  const stub: Record<string, (request: MessageInitShape<DescMessage>, options?: CallOptions) => unknown> = {};
  for (const method of service.methods) {
    const { localName, methodKind, input, output } = method;
    if (methodKind === "unary") {
      stub[localName] = async (request, options) =>
        fromBinary(output, await connection.unary(method, encode(input, createExactly(input, request)), options));
    } else if (methodKind === "server_streaming") {
      stub[localName] = async function* (request, options) {
        for await (const response of connection.responses(
          method,
          encode(input, createExactly(input, request)),
          options,
        )) {
          yield fromBinary(output, response);
        }
      };
    }
  }
  return stub as Stub<Service>;
}
