import { fromBinary } from "@bufbuild/protobuf";
import { type Connection, encode, type Stream } from "../connection.js";
import { type NewEvent, OPERATIONS } from "../event.js";
import { HubService, WatchInterestRequestSchema, WatchInterestResponseSchema } from "../gen/index.js";
import { Backoff } from "../wait.js";

const REMEMBERED_NAMES = 4096;
const ALL_OPERATIONS = ~0;

/** Follows which of one publisher's events anyone wants. While that is not known, all count as wanted. */
export class Interest {
  readonly #connection: Connection;
  readonly #publisher: string;
  readonly #backoff = new Backoff();
  /** `operations` has a bit for each operation's number. */
  #patterns: { pieces: string[]; operations: number }[] | undefined;
  readonly #operationsByName = new Map<string, number>();
  #stream: Stream | undefined;
  #retry: NodeJS.Timeout | undefined;

  constructor(connection: Connection, publisher: string) {
    this.#connection = connection;
    this.#publisher = publisher;
    this.#watch();
  }

  /** A malformed event is not ruled out, so that its fault is reported. */
  rulesOut({ publisher, name, operation }: NewEvent): boolean {
    if (!this.#patterns || typeof publisher !== "string" || typeof name !== "string" || name === "") return false;
    if (publisher !== this.#publisher && fold(publisher) !== fold(this.#publisher)) return false;
    let wanted = this.#operationsByName.get(name);
    if (wanted === undefined) {
      const folded = fold(name);
      wanted = this.#patterns.reduce(
        (all, { pieces, operations }) => (matches(pieces, folded) ? all | operations : all),
        0,
      );
      if (this.#operationsByName.size >= REMEMBERED_NAMES) this.#operationsByName.clear();
      this.#operationsByName.set(name, wanted);
    }
    const number = OPERATIONS.indexOf(operation) + 1;
    return number > 0 && (wanted & (1 << number)) === 0;
  }

  close(): void {
    this.#stream?.cancel();
    clearTimeout(this.#retry);
  }

  #watch(): void {
    this.#stream = this.#connection.open(HubService.method.watchInterest, {
      message: (message) => {
        this.#patterns = fromBinary(WatchInterestResponseSchema, message).interests.map(({ name, operations }) => ({
          pieces: fold(name || "*").split("*"),
          operations: operations.reduce<number>((all, number) => all | (1 << number), 0) || ALL_OPERATIONS,
        }));
        this.#operationsByName.clear();
        this.#backoff.reset();
      },
      end: () => {
        this.#patterns = undefined;
        this.#retry = setTimeout(() => this.#watch(), this.#backoff.next());
      },
    });
    this.#stream.write(encode(WatchInterestRequestSchema, { publisher: this.#publisher }));
    this.#stream.end();
  }
}

/** The hub folds ASCII letters only. */
function fold(text: string): string {
  return text.replace(/[A-Z]+/g, (capitals) => capitals.toLowerCase());
}

/** `pieces` are what stands around a pattern's stars. */
function matches([first = "", ...pieces]: string[], name: string): boolean {
  const last = pieces.pop();
  if (last === undefined) return name === first;
  let at = first.length;
  for (const piece of pieces) {
    const found = name.indexOf(piece, at);
    if (found < 0) return false;
    at = found + piece.length;
  }
  return name.startsWith(first) && name.endsWith(last) && at + last.length <= name.length;
}
