// The JSON of POST /v1/events. Fields and their numbers are those of events.proto.

export interface Request {
  token: string;
  collector_id: number;
  device_id: number;
  batches: Batch[];
}

export interface Batch extends Events {
  sequence: number;
}

export interface Events {
  pointer: { actions: number[]; time_deltas_ms: number[]; x_deltas: number[]; y_deltas: number[] };
  keys: {
    classes: number[];
    press_deltas_ms: number[];
    holds_ms: number[];
    soft_keyboard: boolean;
  };
  app: AppEvent[];
}

export interface AppEvent {
  time_ms: number;
  item: string;
  action: string;
  target: string;
  value?: number;
}

/** A keystroke before it is put into columns. Its hold is -1 until the key is released. */
export interface Stroke {
  kind: number;
  press: number;
  hold: number;
  soft: boolean;
}
