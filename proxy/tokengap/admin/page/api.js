// Ask the admin API, under whatever prefix the page is served.

const TIMEOUT_MS = 5000;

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
