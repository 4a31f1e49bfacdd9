export interface ConnectOptions {
  /** Sent with every call, as `authorization: Bearer`. */
  token?: string | undefined;
  /** In PEM. Giving this turns TLS on, as an `https://` address does. */
  tls?: TlsOptions | undefined;
  /** How long to go on trying while the hub cannot be reached. By default there is one try. */
  waitForHubMs?: number | undefined;
  /** Gives up connecting. */
  signal?: AbortSignal | undefined;
}

export interface TlsOptions {
  /** The certificates to trust, in place of Node's own. */
  ca?: string | Uint8Array | undefined;
  /** This client's certificate chain, which needs `key`. */
  cert?: string | Uint8Array | undefined;
  key?: string | Uint8Array | undefined;
}

export interface CallOptions {
  /** Cancels the call, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}
