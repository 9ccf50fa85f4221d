// Ask the admin API, under whatever prefix the page is served.

const TIMEOUT_MS = 8000;
const STREAM_ROUTE = "#/streams/";

export class ApiError extends Error {
  constructor(message, status, body) {
    super(message);
    Object.assign(this, { status, body });
  }
}

export function apiUrl(path, query = {}) {
  // Not location.href: fetch refuses an address that holds a password.
  const url = new URL(`${location.origin}${location.pathname}api/${path}`);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ""));
  return url;
}

export async function ask(path, query) {
  let response;
  try {
    response = await fetch(apiUrl(path, query), { signal: AbortSignal.timeout(TIMEOUT_MS) });
  } catch {
    throw new ApiError("The proxy is not answering");
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  if (response.status === 401) throw new ApiError("The admin token was refused; reload to enter it", 401);
  throw new ApiError(`The admin port answered ${response.status}${body?.error ? `: ${body.error}` : ""}`, response.status, body);
}

export const streamLink = (id) => STREAM_ROUTE + encodeURIComponent(id);

/** The id in the page's address, or null on the overview. */
export function linkedStream() {
  if (!location.hash.startsWith(STREAM_ROUTE)) return null;
  const typed = location.hash.slice(STREAM_ROUTE.length).split(/[?/]/)[0];
  try {
    return decodeURIComponent(typed) || null;
  } catch {
    return typed;
  }
}
