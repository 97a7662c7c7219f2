// The address is the page's state. Whoever changes it, or anything else that is drawn, tells the app by an event.

export const given = (name) => new URLSearchParams(location.search).get(name) ?? "";

export function withQuery(path, values) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
  return query ? `${path}?${query}` : path;
}

/** This screen's address, with other values. */
export const here = (changes) =>
  withQuery(location.pathname, { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });

export const toCompositions = (filter) => withQuery("/compositions", filter);
export const toComposition = ({ namespace, name }) =>
  `/compositions/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`;
export const toRollout = (name) => `/rollouts/${encodeURIComponent(name)}`;

export function go(url, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  dispatchEvent(new Event("popstate"));
}

export const redraw = () => dispatchEvent(new Event("redraw"));
