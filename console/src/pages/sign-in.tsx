import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { storeToken } from "../api";
import { Failure } from "../parts/feedback";
import { Check, Form, Input } from "../parts/form";
import { Page } from "../parts/page";

export function SignInPage({ refusal }: { refusal: unknown }): VNode {
  const [token, setToken] = useState("");
  const [remember, setRemember] = useState(false);
  const [mistake, setMistake] = useState<Error>();
  const submit = (): void => {
    const isPlain = /^[!-~]+$/.test(token.trim());
    setMistake(isPlain ? undefined : new Error("a token has no spaces or special characters; paste it again"));
    if (isPlain) storeToken(token.trim(), remember);
  };
  return (
    <main class="alone">
      <Form class="card panel" onSubmit={submit}>
        <span class="brand">
          <img src="icon.svg" alt="" /> changehub
        </span>
        <Page title="Sign in" about="Use a token with the view or admin role. An admin of your tenant can make one.">
          <Input label="Token" kind="password" value={token} onChange={setToken} required />
          <Check label="Remember it in this browser" checked={remember} onChange={setRemember} />
          <Failure error={mistake ?? refusal} />
          <button class="primary">Sign in</button>
        </Page>
      </Form>
    </main>
  );
}
