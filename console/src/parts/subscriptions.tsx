// Editing a subscriber's subscriptions.

import { create } from "@bufbuild/protobuf";
import type { VNode } from "preact";
import { type Subscription, SubscriptionSchema } from "#api/event";
import { OPERATIONS, operationWord } from "../values";
import { useSeenNames } from "./filters";
import { Check, type Choices, Input } from "./form";

const PRIORITIES: Choices = Array.from({ length: 10 }, (_, level) => [String(level), String(level || "The event's")]);

interface Props {
  subscriptions: Subscription[];
  onChange: (subscriptions: Subscription[]) => void;
}

export function Subscriptions({ subscriptions, onChange }: Props): VNode {
  const { publishers, names } = useSeenNames();
  return (
    <>
      {subscriptions.map((subscription, index) => {
        const { publisher, name, operations, condition, priority } = subscription;
        const set = (change: Partial<Subscription>): void =>
          onChange(subscriptions.with(index, { ...subscription, ...change }));
        return (
          <fieldset key={index} class="card panel">
            <legend>Subscription {subscriptions.length > 1 && index + 1}</legend>
            <div class="fields">
              <Input
                label="Publisher"
                placeholder="* for any"
                suggestions={publishers}
                value={publisher}
                onChange={(publisher) => set({ publisher })}
              />
              <Input
                label="Event name"
                placeholder="* for any"
                suggestions={names}
                value={name}
                onChange={(name) => set({ name })}
              />
              <Input
                label="Priority"
                choices={PRIORITIES}
                value={String(priority)}
                onChange={(level) => set({ priority: Number(level) })}
              />
              <Input
                label="Condition"
                kind="code"
                placeholder='changed("status") && after.status == "shipped"'
                value={condition}
                onChange={(condition) => set({ condition })}
              />
            </div>
            <div class="row" role="group" aria-label="Operations">
              {OPERATIONS.map((operation) => (
                <Check
                  key={operation}
                  label={operationWord(operation)}
                  checked={operations.includes(operation)}
                  onChange={(checked) =>
                    set({
                      operations: OPERATIONS.filter((each) =>
                        each === operation ? checked : operations.includes(each),
                      ),
                    })
                  }
                />
              ))}
            </div>
            <div class="heading">
              <small>With no operation ticked, it selects them all.</small>
              {subscriptions.length > 1 && (
                <button type="button" onClick={() => onChange(subscriptions.toSpliced(index, 1))}>
                  Remove
                </button>
              )}
            </div>
          </fieldset>
        );
      })}
      <div class="row">
        <button type="button" onClick={() => onChange([...subscriptions, create(SubscriptionSchema)])}>
          Add a subscription
        </button>
      </div>
    </>
  );
}
