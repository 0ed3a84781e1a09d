// A view asks for the feeds that it needs each time it is drawn. Those that no view asked for are
// closed, and those that break are dialled again.

import { redraw } from "./dom.js";
import { session, signOut } from "./session.js";

const RETRY_MS = 1000;
// The dashboard speaks at least every five seconds.
const SILENCE_MS = 16000;

const feeds = new Map();
let clockAhead = 0;

/** The time by the head's clock, which the dashboard passes on. */
export function now() {
  return Date.now() / 1000 + clockAhead;
}

class Feed {
  constructor(name, request, absorb) {
    Object.assign(this, { name, request, absorb });
    // `troubles` has the message of each source that fails, and `refused` one that is final.
    this.data = { troubles: {}, refused: null, cutOff: false };
    this.dial();
  }

  dial() {
    const scheme = location.protocol.replace("http", "ws");
    this.socket = new WebSocket(`${scheme}//${location.host}/feeds/${this.name}`);
    this.socket.onopen = () => {
      this.socket.send(JSON.stringify(this.request));
      Object.assign(this.data, { troubles: {}, cutOff: false });
    };
    this.socket.onmessage = (event) => this.receive(JSON.parse(event.data));
    this.socket.onclose = () => this.redial();
    this.after(SILENCE_MS, this.redial);
  }

  receive({ time, refused, ...parts }) {
    this.after(SILENCE_MS, this.redial);
    if (time) {
      clockAhead = time - Date.now() / 1000;
    } else if (refused) {
      this.close();
      if (refused.reason === "BAD_TOKEN") signOut(refused.message);
      else this.data.refused = refused.message;
    } else {
      this.absorb(this.data, parts);
    }
    redraw();
  }

  redial() {
    this.close();
    this.data.cutOff = true;
    this.after(RETRY_MS, this.dial);
    redraw();
  }

  after(delay, action) {
    clearTimeout(this.timer);
    this.timer = setTimeout(action.bind(this), delay);
  }

  close() {
    clearTimeout(this.timer);
    this.socket.onopen = this.socket.onmessage = this.socket.onclose = null;
    this.socket.close();
  }
}

/** What has come so far. `absorb(data, message)` takes each message in. */
export function feed(name, parameters, absorb = Object.assign) {
  const request = { ...parameters, pass: session.pass };
  const key = JSON.stringify([name, request]);
  if (!feeds.has(key)) feeds.set(key, new Feed(name, request, absorb));
  feeds.get(key).wanted = true;
  return feeds.get(key).data;
}

export function closeUnusedFeeds() {
  for (const [key, each] of feeds) {
    if (!each.wanted) {
      each.close();
      feeds.delete(key);
    }
    each.wanted = false;
  }
}

/** What keeps a feed from being up to date, if anything. */
export function problem(data) {
  return data.refused ?? Object.values(data.troubles)[0];
}
