/**
 * Starts collecting. Call it once the user has consented; importing the module collects nothing.
 * A collector that is already running on the page is stopped first.
 */
export function start(options: Options): Collector;

export interface Options {
  /** Answers a POST, sent with the page's cookies, with `{"token": "..."}` for the user's session. */
  tokenUrl: string;
  /** Gives further headers for that POST, such as a bearer token or a CSRF token. */
  tokenHeaders?: () => HeadersInit | Promise<HeadersInit>;
  /** The server's `/v1/events`, or a proxy's path to it. */
  eventsUrl: string;
}

export interface Collector {
  /** Records something that the user did in the application. */
  track(event: Action): void;
  /** Stops collecting and drops whatever has not been sent. */
  stop(): void;
}

/** Each text is at most 128 bytes of UTF-8. */
export interface Action {
  /** A name that the server's configuration declares. */
  action: string;
  /** An opaque id. Never a URL or the item's content. */
  item?: string;
  /** A declared name for what was acted on. */
  target?: string;
  /** A finite number that goes with the action. */
  value?: number;
}

export type Directive = "allow" | "challenge" | "terminate";

declare global {
  interface WindowEventMap {
    /** The session's directive changed. Each page starts from "allow". */
    stillme: CustomEvent<{ directive: Directive }>;
  }
}
