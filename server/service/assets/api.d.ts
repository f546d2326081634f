// The replies of /v1/console/*, for checking the pages' scripts. This file is not served.

export interface Overview {
  session_count: number;
  challenge_rate: number | null;
  challenge_budget: number;
  alerts: string[];
  sessions: Session[];
  challenges: {
    session: string;
    user: string;
    challenge_id: string;
    reasons: string[];
    expires_ms: number;
  }[];
}

export interface Session {
  id: string;
  user: string;
  state: "enrolling" | "insufficient" | "monitoring" | "stale";
  directive: "allow" | "challenge" | "terminate";
  score: number | null;
  threshold: number | null;
  reasons: string[];
  events: number;
  used_ms: number;
}

export interface SessionDetail extends Session {
  challenge_id: string | null;
  collected_chunks: number;
  history: Chunk[];
}

export interface Chunk {
  time_ms: number;
  source: string;
  chunk_score: number | null;
  score: number | null;
  threshold: number | null;
  reasons: string[];
}

export interface ProfilePage {
  profiles: Profile[];
  next_page_token?: string | null;
}

export interface Profile {
  user: string;
  version: number;
  group: string | null;
  sources: {
    source: string;
    ready: boolean;
    problem: string | null;
    model: string | null;
    chunks: number;
    chunks_needed: number;
    devices: number;
    threshold: number | null;
    holds_budget: boolean;
  }[];
}
