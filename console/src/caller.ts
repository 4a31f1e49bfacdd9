import { create } from "@bufbuild/protobuf";
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { TokenSchema } from "#api/access";

/** Who is signed in. The hub enforces the roles; the console only hides what would be refused. */
export const Caller = createContext(create(TokenSchema));

export function useIsAdmin(): boolean {
  const { roles } = useContext(Caller);
  return roles !== undefined && (roles.admin || roles.operator);
}

/** Whether the token is narrowed to a company, and so is shown nothing that concerns the whole tenant. */
export function useIsNarrowed(): boolean {
  return useContext(Caller).company !== "";
}

export function showScope({ company, division }: { company: string; division: string }): string {
  return [company && `company ${company}`, division && `division ${division}`].filter(Boolean).join(", ");
}
