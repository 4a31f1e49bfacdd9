// A list of events, each of which opens to show its record before and after.

import { base64Encode } from "@bufbuild/protobuf/wire";
import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { type Delivery, type Event, Operation, type Value } from "#api/event";
import { showScope } from "../caller";
import { counted, showExactTime, showTime, writeDuration } from "../units";
import { compare, type Field, keyValues, kindOf, operationWord, showValue, visible } from "../values";
import { Check } from "./form";
import { Badge, type Fact, Facts, type Tone } from "./page";

const TONES: Partial<Record<Operation, Tone>> = {
  [Operation.CREATE]: "good",
  [Operation.UPDATE]: "info",
  [Operation.DELETE]: "bad",
  [Operation.TRUNCATE]: "bad",
  [Operation.FAIL]: "bad",
};
const GIST_FIELDS = 4;
const GIST_CHARACTERS = 60;
/** A wider update opens with only its key and its changes. */
const NARROW_FIELDS = 20;

interface EventRowProps {
  delivery: Delivery;
  /** Ends the row. */
  badge?: ComponentChildren;
  /** Shown under the event when it is open. */
  children?: ComponentChildren;
  open?: boolean;
  onOpen?: () => void;
}

export function EventRow({ delivery, badge, children, open = false, onOpen }: EventRowProps): VNode | null {
  const [isOpen, setOpen] = useState(open);
  const { event } = delivery;
  if (event === undefined) return null;
  const fields = compare(event);
  const toggle = (): void => {
    if (!isOpen) onOpen?.();
    setOpen(!isOpen);
  };
  return (
    <li class="event">
      <button class="line" aria-expanded={isOpen} onClick={toggle}>
        <time class="muted">{showTime(delivery.acceptTime)}</time>
        <span>
          <Badge tone={TONES[event.operation] ?? "plain"}>{operationWord(event.operation)}</Badge>
        </span>
        <span class="subject">
          {visible(`${event.publisher}:${event.name}`)} <strong>{visible(keyValues(event).join(", "))}</strong>
        </span>
        <span class="gist muted">{visible(gist(event, fields))}</span>
        <span>{badge}</span>
      </button>
      {isOpen && (
        <div class="detail">
          <div class="stack">
            <Records event={event} fields={fields} />
            {children}
          </div>
          <Facts facts={envelope(delivery, event)} />
        </div>
      )}
    </li>
  );
}

/** What changed, or else the first few fields. */
function gist(event: Event, fields: Field[]): string {
  const short = (value: Value | undefined): string => {
    const text = value ? showValue(value) : "";
    return text.length > GIST_CHARACTERS ? `${text.slice(0, GIST_CHARACTERS)}…` : text || '""';
  };
  const isUpdate = event.operation === Operation.UPDATE;
  const told = fields.filter(({ changed, isKey }) => (isUpdate ? changed : !isKey));
  const parts = told.slice(0, GIST_FIELDS).map(({ name, before, after }) => {
    return isUpdate && before ? `${name}: ${short(before)} → ${short(after)}` : `${name}: ${short(after ?? before)}`;
  });
  return [...parts, ...(told.length > GIST_FIELDS ? [`${told.length - GIST_FIELDS} more`] : [])].join(" · ");
}

function Records({ event, fields }: { event: Event; fields: Field[] }): VNode {
  const isUpdate = event.operation === Operation.UPDATE;
  const [all, setAll] = useState(!isUpdate || fields.length <= NARROW_FIELDS);
  if (fields.length === 0) return <p class="muted">This event has no record.</p>;
  const [hasBefore, hasAfter] = [isUpdate || fields.some((f) => f.before), isUpdate || fields.some((f) => f.after)];
  const unchanged = fields.filter(({ changed, isKey }) => !changed && !isKey).length;
  return (
    <>
      <table class="records">
        <thead>
          <tr>
            <th scope="col">Field</th>
            {hasBefore && <th scope="col">Before</th>}
            {hasAfter && <th scope="col">After</th>}
          </tr>
        </thead>
        <tbody>
          {fields
            .filter(({ changed, isKey }) => all || changed || isKey)
            .map(({ name, before, after, isKey, changed }) => (
              <tr key={name}>
                <th scope="row">
                  {visible(name)} {isKey && <Badge tone="plain">key</Badge>}
                </th>
                {hasBefore && <td>{changed && before ? <del>{valueOf(before)}</del> : valueOf(before)}</td>}
                {hasAfter && <td>{changed ? <ins>{valueOf(after)}</ins> : valueOf(after)}</td>}
              </tr>
            ))}
        </tbody>
      </table>
      {isUpdate && fields.length > NARROW_FIELDS && (
        <Check label={`Show ${counted(unchanged, "unchanged field")}`} checked={all} onChange={setAll} />
      )}
    </>
  );
}

function valueOf(value: Value | undefined): VNode {
  if (value === undefined) return <span class="value absent">absent</span>;
  return (
    <span class={`value ${kindOf(value)}`} title={kindOf(value)}>
      {visible(showValue(value))}
    </span>
  );
}

function envelope({ offset, sequence, acceptTime, requeues }: Delivery, event: Event): Fact[] {
  const figure = (number: number | bigint): string => (number > 0 ? String(number) : "");
  return [
    ["User", event.origin?.user],
    ["Program", event.origin?.program],
    ["Initial program", event.origin?.initialProgram],
    ["Transaction", event.origin?.transaction],
    ["Belongs to", showScope(event)],
    ["Happened", event.time && showExactTime(event.time)],
    ["Accepted", acceptTime && showExactTime(acceptTime)],
    ["Offset", figure(offset)],
    ["Sequence", figure(sequence)],
    ["Requeues", figure(requeues)],
    ["Id", event.id],
    ["Ordering key", event.orderingKey],
    ["Priority", figure(event.priority)],
    ["Time to live", writeDuration(event.ttl)],
    ...Object.entries(event.attributes).map(([name, value]): Fact => [`attributes.${name}`, value || '""']),
    ["Content type", event.contentType],
    payload(event.payload),
  ];
}

function payload(bytes: Uint8Array): Fact {
  try {
    return ["Payload", new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes)];
  } catch {
    return ["Payload in base64", base64Encode(bytes)];
  }
}
