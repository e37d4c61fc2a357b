// The HTTP client.

const TOKEN_KEY = "pygkge:token";

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function storeToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token);
}

/** A query string with its "?". An array repeats its key, and null or undefined omits it. */
export function formatQuery(parameters) {
  const pairs = Object.entries(parameters).flatMap(([key, value]) => [value ?? []].flat().map((item) => [key, item]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** Send a request, by default a GET or with `body` a POST, and return the Response. A failure throws an ApiError with the cause. */
export async function sendRequest(endpoint, parameters = {}, { body, signal, method = body ? "POST" : "GET" } = {}) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = { "Content-Type": "application/json", Prefer: "respond-async" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const options = { method, body: JSON.stringify(body), headers, signal };
  const response = await fetch(`api/${endpoint}${formatQuery(parameters)}`, options).catch(() => {
    throw new ApiError("Cannot reach the server. Check that pygkge serve is running.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new ApiError(detail ?? `The server failed with status ${response.status}. Its log has the cause.`, response.status);
}

/** The JSON result. For a job, this polls and calls `onProgress` with each status, then `onWarnings` with its warnings. */
export async function fetchJson(endpoint, parameters, { onProgress, onWarnings, ...options } = {}) {
  while (true) {
    const response = await sendRequest(endpoint, parameters, options);
    const result = await response.json();
    if (response.status !== 202) {
      onWarnings?.(JSON.parse(response.headers.get("Pygkge-Warnings")) ?? []);
      return result;
    }
    onProgress?.(result);
  }
}
