//! Past 20,000 chunks a second over all streams, they are read in bunches, half a millisecond
//! apart.
//!
//! Waking for each would cost more than all else together, and make the clock later than the pause
//! does.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Chunks that come closer together than this, on average, are a flood.
const FLOOD_GAP: Duration = Duration::from_micros(50);
const PAUSE: Duration = Duration::from_micros(500);
/// Longer than one step of an engine, whose chunks all come at once.
const WINDOW: Duration = Duration::from_millis(20);

thread_local! {
    static WINDOW_START: Cell<Instant> = Cell::new(Instant::now());
    static CHUNKS: Cell<usize> = const { Cell::new(0) };
    static IS_FLOODED: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn count(chunks: usize) {
    CHUNKS.set(CHUNKS.get() + chunks);
}

/// For the generator's thread to call whenever it has nothing left to do.
pub(super) fn pause_if_flooded() {
    let window = WINDOW_START.get().elapsed();
    if window >= WINDOW {
        let chunks = CHUNKS.take();
        IS_FLOODED.set(FLOOD_GAP.mul_f64(chunks as f64) > window);
        WINDOW_START.set(Instant::now());
    }
    if IS_FLOODED.get() {
        std::thread::sleep(PAUSE);
    }
}
