import { Code } from "@connectrpc/connect";
import type { ComponentChildren, VNode } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { explain, hasCode } from "../api";
import { useAction } from "../load";
import { Failure, toast } from "./feedback";
import { Check, Form } from "./form";

export interface DialogProps {
  title: string;
  /** The button that goes ahead. */
  verb: string;
  destroys?: boolean;
  /** Offers force once the hub has refused for the sake of order. */
  mayForce?: boolean;
  /** Returns what to tell the user. */
  act: (force: boolean) => Promise<string>;
  onClose: () => void;
  children: ComponentChildren;
}

/** Asks before it acts. The browser keeps the focus inside, closes it on Escape, and gives the focus back. */
export function Dialog({ title, verb, destroys, mayForce, act, onClose, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [id, action] = [useId(), useAction()];
  const [force, setForce] = useState(false);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = (): void => dialog.current?.close();
  const submit = (): void =>
    action.run(async () => {
      toast(await act(force));
      close();
    });
  const needsForce = hasCode(action.error, Code.FailedPrecondition) && /\bforce\b/.test(explain(action.error));
  return (
    <dialog ref={dialog} aria-labelledby={id} onClose={onClose} onCancel={(e) => action.busy && e.preventDefault()}>
      <Form class="stack" onSubmit={submit}>
        <h2 id={id}>{title}</h2>
        {children}
        <Failure error={action.error} />
        {mayForce && (needsForce || force) && (
          <Check label="Force it, even if a record ends on an old state" checked={force} onChange={setForce} />
        )}
        <div class="row end">
          <button type="button" onClick={close} disabled={action.busy}>
            Cancel
          </button>
          <button class={destroys ? "destroy" : "primary"} aria-disabled={action.busy}>
            {action.busy ? "Working…" : verb}
          </button>
        </div>
      </Form>
    </dialog>
  );
}

export type Open = (dialog: (onClose: () => void) => VNode) => void;

/**
 * The dialog that is open, and a way to open one. It keeps the figures that it was opened with, so that what is
 * confirmed is what was read.
 */
export function useDialog(afterwards: () => void): [VNode | undefined, Open] {
  const [dialog, setDialog] = useState<VNode>();
  const onClose = (): void => {
    setDialog(undefined);
    afterwards();
  };
  return [dialog, (make) => setDialog(make(onClose))];
}
