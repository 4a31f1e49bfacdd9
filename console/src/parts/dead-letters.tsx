// One journal's dead letters, grouped by reason.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { EntryState } from "#api/admin";
import type { DeadLetterGroup } from "#api/overview";
import { admin, overview } from "../api";
import { useIsAdmin } from "../caller";
import { useLoad, usePages } from "../load";
import { counted, showCount, showTime } from "../units";
import { visible } from "../values";
import { Dialog, useDialog } from "./dialog";
import { Await, Empty, More } from "./feedback";
import { Entries } from "./journal";

type Verb = "Redrive" | "Discard";

/** Acts on a group, or on all, up to `lastOffset`. Returns how many that were. */
async function operate(
  verb: Verb,
  subscriber: string,
  lastOffset: bigint,
  group: DeadLetterGroup | undefined,
  force: boolean,
): Promise<bigint> {
  const act = async (offsets: bigint[]): Promise<bigint> => {
    const request = { subscriber, filter: { state: EntryState.DEAD, offsets, lastOffset } };
    return (await (verb === "Redrive" ? admin.redrive({ ...request, force }) : admin.discard(request))).count;
  };
  if (group === undefined) return act([]);
  // By offsets, since a filter on the text would also take the reasons that contain it.
  let count = 0n;
  for (let firstOffset = group.firstOffset; firstOffset <= lastOffset;) {
    const { offsets } = await overview.listDeadLetterOffsets({
      subscriber,
      reason: group.reason,
      firstOffset,
      lastOffset,
    });
    const last = offsets.at(-1);
    if (last === undefined) break;
    count += await act(offsets);
    firstOffset = last + 1n;
  }
  return count;
}

export function DeadLetters({ subscriber, onChange }: { subscriber: string; onChange: () => void }): VNode {
  const isAdmin = useIsAdmin();
  const loaded = useLoad((signal) => overview.groupDeadLetters({ subscriber }, { signal }), [subscriber]);
  const reload = (): void => {
    loaded.reload();
    onChange();
  };
  const [dialog, openDialog] = useDialog(reload);

  const buttons = (count: bigint, lastOffset: bigint, group?: DeadLetterGroup): VNode[] =>
    (isAdmin ? (["Redrive", "Discard"] as const) : []).map((verb) => {
      const act = async (force: boolean): Promise<string> => {
        const done = await operate(verb, subscriber, lastOffset, group, force);
        return `${verb === "Redrive" ? "Redrove" : "Discarded"} ${counted(done, "dead letter")}.`;
      };
      const title = `${verb} ${counted(count, "dead letter")} of ${subscriber}?`;
      const ask = (): void =>
        openDialog((onClose) => (
          <Dialog title={title} verb={verb} destroys={verb === "Discard"} mayForce act={act} onClose={onClose}>
            {group && <p class="reason">{visible(group.reason?.text ?? "")}</p>}
            <p>
              {verb === "Redrive" ? "They are delivered again, in order." : "They are removed for good."}
              {group && " Later events of the same records that wait behind them are released."}
            </p>
          </Dialog>
        ));
      return (
        <button key={verb} class={verb === "Discard" ? "danger" : undefined} onClick={ask}>
          {group ? verb : `${verb} all`}
        </button>
      );
    });

  return (
    <>
      <Await loaded={loaded}>
        {({ groups, ungrouped, lastOffset }) => {
          const total = groups.reduce((sum, { count }) => sum + count, ungrouped);
          if (total === 0n) {
            return (
              <Empty title="No dead letters">An event comes here when it is rejected or runs out of attempts.</Empty>
            );
          }
          return (
            <>
              <div class="heading">
                <h2>
                  {counted(total, "dead letter")}, for {counted(groups.length, "reason")}
                </h2>
                <div class="row">
                  <button onClick={reload}>Refresh</button>
                  {buttons(total, lastOffset)}
                </div>
              </div>
              {groups.map((group) => (
                <Group key={JSON.stringify(group.reason)} subscriber={subscriber} group={group} onChange={reload}>
                  {buttons(group.count, group.lastOffset, group)}
                </Group>
              ))}
              {ungrouped > 0n && <p class="muted">{showCount(ungrouped)} more show once these are dealt with.</p>}
            </>
          );
        }}
      </Await>
      {dialog}
    </>
  );
}

interface GroupProps {
  subscriber: string;
  group: DeadLetterGroup;
  onChange: () => void;
}

function Group({ children, ...props }: GroupProps & { children: VNode[] }): VNode {
  const [isOpen, setOpen] = useState(false);
  const { reason, count, lastFailureTime } = props.group;
  const text = visible(reason?.text ?? "") || "No reason was given";
  return (
    <section class="card group" aria-label={text}>
      <div class="heading">
        <strong class="count">{showCount(count)}</strong>
        <div class="grows">
          <p class="reason">{text}</p>
          <small>
            Last at {showTime(lastFailureTime)}
            {reason?.isPattern && " · # stands for a word with digits"}
          </small>
        </div>
        <div class="row">
          <button aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
            {isOpen ? "Hide events" : "Show events"}
          </button>
          {children}
        </div>
      </div>
      {isOpen && <Members {...props} />}
    </section>
  );
}

function Members({ subscriber, group, onChange }: GroupProps): VNode {
  const { reason, lastOffset } = group;
  const pages = usePages(
    async (token, pageSize, signal) => {
      const firstOffset = BigInt(token || group.firstOffset);
      const request = { subscriber, reason, firstOffset, lastOffset, pageSize };
      const { offsets } = await overview.listDeadLetterOffsets(request, { signal });
      if (offsets.length === 0) return [[], ""];
      const filter = { state: EntryState.DEAD, offsets };
      const { entries } = await admin.searchJournal({ subscriber, filter, pageSize }, { signal });
      const last = entries.at(-1)?.delivery?.offset ?? offsets.at(-1) ?? lastOffset;
      return [entries, last < lastOffset ? String(last + 1n) : ""];
    },
    [subscriber, String(group.count)],
    20,
  );
  return (
    <div class="stack">
      <Entries subscriber={subscriber} entries={pages.items} onChange={onChange} />
      <More pages={pages} empty={<p class="muted">They have gone meanwhile.</p>} />
    </div>
  );
}
