import { create } from "@bufbuild/protobuf";
import type { Duration } from "@bufbuild/protobuf/wkt";
import type { VNode } from "preact";
import { useContext, useState } from "preact/hooks";
import { type Subscriber, SubscriberSchema } from "#api/subscriber";
import { admin } from "../api";
import { Caller } from "../caller";
import { useAction, useLoad } from "../load";
import { Dialog, useDialog } from "../parts/dialog";
import { Await, Failure, toast } from "../parts/feedback";
import { Form, Input } from "../parts/form";
import { Page } from "../parts/page";
import { type Pair, Pairs, Settings } from "../parts/settings";
import { Subscriptions } from "../parts/subscriptions";
import { Trial } from "../parts/trial";
import { go, link, type Query } from "../route";
import { DESTINATION, fromTexts, FURTHER, GENERAL, SCOPE, type Setting, SUBSCRIBER, textsOf } from "../settings";
import { counted, writeDuration } from "../units";

/** Without a name, it makes a new subscriber. */
export function EditorPage({ name, query }: { name?: string; query: Query }): VNode {
  const { company, division } = useContext(Caller);
  const subscriptions = [{ publisher: query.publisher, name: query.name }];
  const blank = create(SubscriberSchema, { subscriptions, company, division });
  const loaded = useLoad(async (signal) => (name ? admin.getSubscriber({ name }, { signal }) : blank), []);
  return (
    <Page title={name ? `Edit ${name}` : "New subscriber"}>
      <Await loaded={loaded}>{(subscriber) => <Editor old={subscriber} />}</Await>
    </Page>
  );
}

/** What the journal would lose by the settings at `paths`. */
function lossesOf(old: Subscriber, edited: Subscriber, paths: Set<string>): string[] {
  const { depth = 0n, ledger } = old.status ?? {};
  const [keep, age] = [edited.keepDelivered, edited.limits?.maxAge];
  const seconds = (time: Duration | undefined): number => Number(time?.seconds ?? 0) + (time?.nanos ?? 0) / 1e9;
  const keepsLess = paths.has("keep_delivered") && seconds(keep) < seconds(old.keepDelivered) && ledger?.acknowledged;
  const expiresSooner =
    paths.has("limits.max_age") && (seconds(age) || Infinity) < (seconds(old.limits?.maxAge) || Infinity) && depth > 0n;
  const kept = `Of the last ${writeDuration(old.keepDelivered)} of delivered events, ${seconds(keep) > 0 ? `only the last ${writeDuration(keep)} stay` : "none stay"}.`;
  const expired = `Of its ${counted(depth, "waiting event")}, those older than ${writeDuration(age)} expire, and are never delivered.`;
  return [...(keepsLess ? [kept] : []), ...(expiresSooner ? [expired] : [])];
}

function Editor({ old }: { old: Subscriber }): VNode {
  const isNew = old.name === "";
  const [oldTexts] = useState(() => textsOf(SubscriberSchema, old, SUBSCRIBER));
  const [oldPairs] = useState(() => ({
    Argument: Object.entries(old.destination?.arguments ?? {}),
    Secret: Object.entries(old.destination?.secrets ?? {}),
  }));
  const [name, setName] = useState(old.name);
  const [subscriptions, setSubscriptions] = useState(old.subscriptions);
  const [texts, setTexts] = useState(oldTexts);
  const [pairs, setPairs] = useState(oldPairs);
  const action = useAction();
  const [dialog, openDialog] = useDialog(() => undefined);

  const submit = async (): Promise<void> => {
    const subscriber = fromTexts(SubscriberSchema, texts, SUBSCRIBER);
    subscriber.name = name.trim();
    subscriber.subscriptions = subscriptions.map((each) => ({
      ...each,
      publisher: each.publisher.trim(),
      name: each.name.trim(),
    }));
    if (subscriber.destination?.url) {
      subscriber.destination.arguments = Object.fromEntries(pairs.Argument);
      subscriber.destination.secrets = Object.fromEntries(pairs.Secret);
    } else {
      subscriber.destination = undefined;
    }
    // Only what was changed here is sent, so that someone else's change to the rest stays.
    const changed = SUBSCRIBER.map(({ path }) => path).filter((path) => texts[path] !== oldTexts[path]);
    const paths = new Set(changed.map((path) => path.replace(/^destination\..*/, "destination")));
    if (pairs !== oldPairs) paths.add("destination");
    if (subscriptions !== old.subscriptions) paths.add("subscriptions");

    const save = async (): Promise<string> => {
      if (isNew) await admin.createSubscriber({ subscriber });
      else if (paths.size > 0) await admin.updateSubscriber({ subscriber, updateMask: { paths: [...paths] } });
      go(["subscribers", subscriber.name.toLowerCase()]);
      return `${isNew ? "Created" : "Saved"} ${subscriber.name.toLowerCase()}.`;
    };
    const losses = isNew ? [] : lossesOf(await admin.getSubscriber({ name }), subscriber, paths);
    if (losses.length === 0) {
      toast(await save());
    } else {
      openDialog((onClose) => (
        <Dialog title="Save, and remove events?" verb="Save" destroys act={save} onClose={onClose}>
          <p>{losses.join(" ")}</p>
        </Dialog>
      ));
    }
  };

  const inputs = (settings: Setting[]): VNode => <Settings settings={settings} texts={texts} onChange={setTexts} />;
  const isSet = (settings: Setting[]): boolean => settings.some(({ path }) => oldTexts[path]);
  const nouns = ["Argument", "Secret"] as const;
  return (
    <div class="editor">
      <Form class="stack" onSubmit={() => action.run(submit)}>
        <div class="card panel fields">
          <Input
            label="Name"
            value={name}
            onChange={setName}
            required
            disabled={!isNew}
            placeholder="Such as billing"
          />
          {inputs(GENERAL)}
          {inputs(SCOPE)}
        </div>
        <Subscriptions subscriptions={subscriptions} onChange={setSubscriptions} />
        <details class="card" open={isSet(DESTINATION)}>
          <summary>Push to a destination</summary>
          <div class="panel">
            <div class="fields">{inputs(DESTINATION)}</div>
            {nouns.map((noun) => (
              <Pairs
                key={noun}
                noun={noun}
                pairs={pairs[noun]}
                onChange={(list) => setPairs({ ...pairs, [noun]: list })}
              />
            ))}
            <div class="row">
              {nouns.map((noun) => (
                <button
                  key={noun}
                  type="button"
                  onClick={() => setPairs({ ...pairs, [noun]: [...pairs[noun], ["", ""] as Pair] })}
                >
                  Add {noun.toLowerCase()}
                </button>
              ))}
            </div>
          </div>
        </details>
        {Object.entries(FURTHER).map(([title, settings]) => (
          <details key={title} class="card" open={isSet(settings)}>
            <summary>{title}</summary>
            <div class="panel fields">{inputs(settings)}</div>
          </details>
        ))}
        <Failure error={action.error} />
        <div class="row">
          <button class="primary" aria-disabled={action.busy}>
            {isNew ? "Create" : "Save"}
          </button>
          <a class="button" href={link(isNew ? [] : ["subscribers", old.name])}>
            Cancel
          </a>
        </div>
      </Form>
      <Trial subscriptions={subscriptions} />
      {dialog}
    </div>
  );
}
