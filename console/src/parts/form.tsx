// Labelled inputs.

import type { ComponentChildren, VNode } from "preact";
import { useEffect, useId, useState } from "preact/hooks";
import { adjust } from "../route";

export type Choices = [value: string, label: string][];

export interface InputProps {
  label: string;
  value: string;
  onChange: (value: string) => void;
  hint?: string;
  placeholder?: string;
  /** Makes it a list to choose from. */
  choices?: Choices;
  /** Values to offer while typing. */
  suggestions?: string[];
  /** "long" takes twice the width, and "code" all of it and several lines. */
  kind?: "long" | "code" | "password";
  required?: boolean;
  disabled?: boolean;
}

export function Input(props: InputProps): VNode {
  const { label, value, onChange, hint, placeholder, choices, suggestions, kind, required, disabled } = props;
  const id = useId();
  const common = {
    id,
    value,
    required,
    disabled,
    "aria-describedby": hint && `${id}-hint`,
    onInput: (event: { currentTarget: { value: string } }) => onChange(event.currentTarget.value),
  };
  const typed = { ...common, placeholder, spellcheck: false, autocomplete: "off" };
  return (
    <div class={`field ${kind ?? ""}`}>
      <label for={id}>{label}</label>
      {choices ? (
        <select {...common}>
          {choices.map(([value, label]) => (
            <option key={value} value={value}>
              {label}
            </option>
          ))}
        </select>
      ) : kind === "code" ? (
        <textarea {...typed} rows={Math.min(value.split("\n").length, 8)} />
      ) : kind === "password" ? (
        <input {...typed} type="password" />
      ) : (
        <input {...typed} type="text" list={suggestions && `${id}-list`} />
      )}
      {suggestions && (
        <datalist id={`${id}-list`}>
          {suggestions.map((suggestion) => (
            <option key={suggestion} value={suggestion} />
          ))}
        </datalist>
      )}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

interface CheckProps {
  label: string;
  checked: boolean;
  onChange: (checked: boolean) => void;
}

export function Check({ label, checked, onChange }: CheckProps): VNode {
  return (
    <label class="check">
      <input type="checkbox" checked={checked} onChange={(event) => onChange(event.currentTarget.checked)} /> {label}
    </label>
  );
}

interface FormProps {
  class?: string;
  onSubmit: () => void;
  children: ComponentChildren;
}

export function Form({ onSubmit, ...rest }: FormProps): VNode {
  const submit = (event: Event): void => {
    event.preventDefault();
    onSubmit();
  };
  return <form {...rest} onSubmit={submit} />;
}

/** Narrows a list while it is typed, by the address's `q`. */
export function FilterBox({ label, value = "" }: { label: string; value: string | undefined }): VNode {
  // The address follows a moment later, and must not overwrite what was typed meanwhile.
  const [typed, setTyped] = useState<string>();
  useEffect(() => {
    if (typed === value) setTyped(undefined);
  }, [typed, value]);
  const onInput = ({ currentTarget }: { currentTarget: HTMLInputElement }): void => {
    setTyped(currentTarget.value);
    adjust({ q: currentTarget.value, skip: undefined });
  };
  return <input type="search" aria-label={label} placeholder={label} value={typed ?? value} onInput={onInput} />;
}
