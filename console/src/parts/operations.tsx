// What an admin can do to a whole subscriber.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { EntryState } from "#api/admin";
import type { Subscriber } from "#api/subscriber";
import { admin, explain, overview } from "../api";
import { useLoad } from "../load";
import { go, link } from "../route";
import { counted, labelled, readTime, showSize, writeDuration } from "../units";
import { Dialog, useDialog } from "./dialog";
import { toast } from "./feedback";
import { Input } from "./form";

interface Props {
  subscriber: Subscriber;
  onClose: () => void;
}

export function Operations({ subscriber, onChange }: { subscriber: Subscriber; onChange: () => void }): VNode {
  const { name, status, keepDelivered } = subscriber;
  const [dialog, openDialog] = useDialog(onChange);
  const failed = (error: unknown): void => toast(explain(error));
  // Read anew, so that the question has the figures of this moment.
  const ask = (Question: (props: Props) => VNode) => (): void => {
    const open = (fresh: Subscriber): void =>
      openDialog((onClose) => <Question subscriber={fresh} onClose={onClose} />);
    admin.getSubscriber({ name }).then(open, failed);
  };
  const togglePause = (): void => {
    admin.setPaused({ subscriber: name, paused: !status?.paused }).then(onChange, failed);
  };
  return (
    <>
      <button class={status?.paused ? "primary" : undefined} onClick={togglePause}>
        {status?.paused ? "Resume" : "Pause"}
      </button>
      <a class="button" href={link(["subscribers", name, "edit"])}>
        Edit
      </a>
      <button
        onClick={ask(Replay)}
        disabled={!keepDelivered}
        title={keepDelivered ? "" : "It keeps no delivered events"}
      >
        Replay
      </button>
      <button onClick={ask(Move)} disabled={!status?.depth}>
        Move
      </button>
      <button class="danger" onClick={ask(Purge)} disabled={!status?.depth}>
        Purge
      </button>
      <button class="danger" onClick={ask(Delete)}>
        Delete
      </button>
      {dialog}
    </>
  );
}

/** The events that waited when the question was put, and none that came since. */
function backlog({ status }: Subscriber): { state: EntryState; lastOffset?: bigint } {
  return { state: EntryState.WAITING, lastOffset: status?.lastOffset };
}

function Purge({ subscriber, onClose }: Props): VNode {
  const { name, status } = subscriber;
  const act = async (): Promise<string> => {
    const { count } = await admin.discard({ subscriber: name, filter: backlog(subscriber) });
    return `Purged ${counted(count, "event")}.`;
  };
  const title = `Purge ${counted(status?.depth ?? 0, "waiting event")}?`;
  return (
    <Dialog title={title} verb="Purge" destroys act={act} onClose={onClose}>
      <p>
        {showSize(status?.bytes ?? 0n)} of events are removed for good, and {name} never gets them. Its dead letters
        stay, and so do events that arrive after this question.
      </p>
    </Dialog>
  );
}

function Move({ subscriber, onClose }: Props): VNode {
  const { name, status } = subscriber;
  const [target, setTarget] = useState("");
  const { data } = useLoad((signal) => overview.getOverview({ nameContains: target }, { signal }), [target]);
  const others = data?.subscribers.map((other) => other.name).filter((other) => other !== name) ?? [];
  const act = async (force: boolean): Promise<string> => {
    const { count } = await admin.move({ subscriber: name, target: target.trim(), filter: backlog(subscriber), force });
    return `Moved ${counted(count, "event")} to ${target}.`;
  };
  const title = `Move ${counted(status?.depth ?? 0, "waiting event")}?`;
  return (
    <Dialog title={title} verb="Move" mayForce act={act} onClose={onClose}>
      <p>They leave {name}, and go in order to the end of another subscriber's journal.</p>
      <Input label="To the subscriber" value={target} onChange={setTarget} suggestions={others} required />
    </Dialog>
  );
}

function Replay({ subscriber: { name, keepDelivered }, onClose }: Props): VNode {
  const [since, setSince] = useState("");
  const act = async (force: boolean): Promise<string> => {
    const filter = { since: labelled("Since", () => readTime(since)) };
    const { count } = await admin.replay({ subscriber: name, filter, force });
    return `Replayed ${counted(count, "event")}.`;
  };
  const hint = `It keeps them for ${writeDuration(keepDelivered)}.`;
  return (
    <Dialog title="Replay delivered events?" verb="Replay" mayForce act={act} onClose={onClose}>
      <p>{name} gets them again, in order and ahead of those that wait.</p>
      <Input
        label="Since"
        value={since}
        onChange={setSince}
        placeholder="2h, or 2030-01-31 14:00"
        hint={hint}
        required
      />
    </Dialog>
  );
}

function Delete({ subscriber: { name, status, keepDelivered }, onClose }: Props): VNode {
  const { depth = 0n, deadLetters = 0n } = status ?? {};
  const act = async (): Promise<string> => {
    await admin.deleteSubscriber({ name, force: depth + deadLetters > 0n });
    go([]);
    return `Deleted ${name}.`;
  };
  return (
    <Dialog title={`Delete ${name}?`} verb="Delete" destroys act={act} onClose={onClose}>
      <p>
        Its journal is removed for good, with {counted(depth, "waiting event")} and{" "}
        {counted(deadLetters, "dead letter")}
        {keepDelivered && ", and the delivered events that it keeps"}.
      </p>
    </Dialog>
  );
}
