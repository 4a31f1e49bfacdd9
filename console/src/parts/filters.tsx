// The filters that the search and the tail share. They live in the address.

import { create } from "@bufbuild/protobuf";
import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { type Subscription, SubscriptionSchema } from "#api/event";
import { overview } from "../api";
import { useLoad } from "../load";
import { adjust, type Query } from "../route";
import { OPERATIONS, operationWord } from "../values";
import { type Choices, Form, Input, type InputProps } from "./form";

export type Filter = Omit<InputProps, "value" | "onChange"> & { name: string };

export const RECORD: Filter = { name: "record", label: "Record", placeholder: "Its key: 4711" };

/** The publishers and names that the hub has seen, to offer while typing. */
export function useSeenNames(): { publishers: string[]; names: string[] } {
  const seen = useLoad((signal) => overview.listEventNames({}, { signal }), []).data?.names.slice(0, 200) ?? [];
  return {
    publishers: [...new Set(seen.map(({ publisher }) => publisher))],
    names: [...new Set(seen.map(({ name }) => name))],
  };
}

export function useEventFilters(): Filter[] {
  const { publishers, names } = useSeenNames();
  const operations: Choices = OPERATIONS.map(operationWord).map((word) => [word, word]);
  return [
    { name: "publisher", label: "Publisher", placeholder: "Any", suggestions: publishers },
    { name: "name", label: "Event name", placeholder: "Any", suggestions: names },
    { name: "operation", label: "Operation", choices: [["", "Any"], ...operations] },
    { name: "user", label: "User", placeholder: "Any" },
    { name: "program", label: "Program", placeholder: "Any" },
  ];
}

export const CONDITION: Filter = {
  name: "where",
  label: "Condition",
  kind: "long",
  placeholder: "record.total > 1000",
};

export function subscriptionOf({ publisher, name, operation, user, program, where }: Query): Subscription {
  // JSON's strings are CEL's too, so the text stays text.
  const equals = (member: string, text = ""): string =>
    text.trim() && `event.origin.${member}.trim() == ${JSON.stringify(text.trim())}`;
  const others = [equals("user", user), equals("program", program)].filter(Boolean);
  const own = where?.trim() ? [others.length > 0 ? `(${where}\n)` : where] : [];
  return create(SubscriptionSchema, {
    publisher: publisher?.trim(),
    name: name?.trim(),
    operations: OPERATIONS.filter((known) => operationWord(known) === operation),
    condition: [...own, ...others].join(" && "),
  });
}

interface FiltersProps {
  filters: Filter[];
  query: Query;
  verb: string;
  /** For a search that is asked for again as it was. */
  onRepeat: () => void;
}

export function Filters({ filters, query, verb, onRepeat }: FiltersProps): VNode {
  const [draft, setDraft] = useState(query);
  const applied = JSON.stringify(query);
  useEffect(() => setDraft(query), [applied]);
  const isChanged = filters.some(({ name }) => (draft[name] ?? "") !== (query[name] ?? ""));
  return (
    <Form class="card filters" onSubmit={() => (isChanged ? adjust(draft) : onRepeat())}>
      {filters.map(({ name, ...input }) => (
        <Input
          key={name}
          {...input}
          value={draft[name] ?? ""}
          onChange={(value) => setDraft((draft) => ({ ...draft, [name]: value }))}
        />
      ))}
      <button class="primary">{verb}</button>
    </Form>
  );
}
