//! The one parallel loop. The caller works too, and never waits for a thread that has not started.

mod board;
mod count;
mod pool;
mod scratch;
mod tasks;

pub use count::{set_thread_count, thread_count};
pub use scratch::{Near, carve, room_for};
pub use tasks::Tasks;

use crate::error::Result;
use crate::simd::cpu::PAGE;
use scratch::Scratch;
use std::slice::ChunksExactMut;

/// Work, in nanoseconds, that makes another thread worth its share of the coordination.
const WORK_PER_THREAD: f32 = 2_500.0;
/// The most that balance asks for.
pub const TASKS_FOR_THREAD: usize = 8;

/// Whether work that would take one thread about so long is ever shared.
#[inline]
pub fn may_share(nanoseconds: f32) -> bool {
    nanoseconds >= 2.0 * WORK_PER_THREAD && thread_count() > 1
}

/// How many threads to use for work that would take one thread about so long.
#[inline]
pub fn threads_for(nanoseconds: f32) -> usize {
    if !may_share(nanoseconds) {
        return 1;
    }
    let threads = thread_count().min((nanoseconds / WORK_PER_THREAD) as usize);
    if pool::is_worth_asking(nanoseconds, board::demand()) { threads } else { 1 }
}

/// How many tasks to cut such work into for so many `threads`. A task of the `shortest` length is not cut again for balance.
#[inline]
pub fn tasks_for(threads: usize, nanoseconds: f32, shortest: f32) -> usize {
    if threads == 1 { 1 } else { threads * ((nanoseconds / shortest) as usize / threads).clamp(1, TASKS_FOR_THREAD) }
}

/// Calls `work` once on each of up to `threads` threads, which between them are handed each of `0..tasks` once. Each takes all that
/// it is handed.
///
/// Results must not depend on which thread takes a task. A panic on any thread is resumed on the caller's.
pub fn run(threads: usize, tasks: usize, work: &(dyn Fn(&mut Tasks) + Sync)) {
    if threads.min(tasks) <= 1 {
        work(&mut Tasks::alone(tasks));
    } else {
        board::share(threads.min(tasks), tasks, work);
    }
}

/// As [`run`], and gives each thread `bytes` bytes of aligned scratch space. It fails before any work is done.
pub fn run_with_scratch(
    threads: usize,
    tasks: usize,
    bytes: usize,
    work: &(dyn Fn(&mut Tasks, &mut [u8]) + Sync),
) -> Result {
    let threads = threads.min(tasks).max(1);
    if threads == 1 {
        return with_scratch(bytes, |scratch| work(&mut Tasks::alone(tasks), scratch));
    }
    let scratch = Scratch::new(threads, bytes, 0)?;
    // SAFETY: no two threads have the same seat, and each calls this once.
    run(threads, tasks, &|tasks: &mut Tasks| work(tasks, unsafe { &mut *scratch.share(tasks.seat()) }));
    Ok(())
}

/// Calls `work` with each task, `bytes` bytes of scratch space, and at least `result` bytes of the task's own. Then this thread
/// gives all those to `gather`, in order. It fails before any work is done.
#[inline]
pub fn gather(
    threads: usize,
    tasks: usize,
    [bytes, result]: [usize; 2],
    work: impl Fn(usize, &mut [u8], &mut [u8]) + Sync,
    gather: impl FnOnce(ChunksExactMut<u8>),
) -> Result {
    let (threads, result) = (threads.min(tasks).max(1), result.next_multiple_of(PAGE));
    let scratch = Scratch::new(threads, bytes, tasks.saturating_mul(result))?;
    let results = |first: usize, count: usize| {
        std::ptr::slice_from_raw_parts_mut(scratch.common().wrapping_add(first * result), count * result)
    };
    run(threads, tasks, &|tasks: &mut Tasks| {
        let seat = tasks.seat();
        // SAFETY: no two threads have the same seat, and each task is handed out once.
        tasks.for_each(|task| unsafe { work(task, &mut *scratch.share(seat), &mut *results(task, 1)) });
    });
    // SAFETY: the other threads have left the loop.
    gather(unsafe { &mut *results(0, tasks) }.chunks_exact_mut(result));
    Ok(())
}

/// Gives `work` so many bytes of aligned scratch space, on this thread.
#[inline(always)]
pub fn with_scratch(bytes: usize, work: impl FnOnce(&mut [u8])) -> Result {
    let scratch = if bytes > 0 { Some(Scratch::new(1, bytes, 0)?) } else { None };
    // SAFETY: nothing else has this scratch space.
    work(scratch.as_ref().map_or(&mut [], |scratch| unsafe { &mut *scratch.share(0) }));
    Ok(())
}

/// Lets threads share something through which each can write, such as the view of an output.
pub struct Disjoint<T>(T);

// SAFETY: `new` demands that the threads keep to different elements.
unsafe impl<T> Sync for Disjoint<T> {}

impl<T> Disjoint<T> {
    /// # Safety
    /// No element that one task writes through `value` is read or written by another task.
    pub unsafe fn new(value: T) -> Self {
        Self(value)
    }

    pub fn get(&self) -> &T {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;
    use crate::process::panics;
    use std::sync::atomic::{AtomicU32, Ordering};

    fn each_task_runs_once(threads: usize, tasks: usize) {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicU32::new(0)).collect();
        run(threads, tasks, &|tasks: &mut Tasks| {
            for task in tasks {
                runs[task].fetch_add(1, Ordering::Relaxed);
            }
        });
        assert!(runs.iter().all(|count| count.load(Ordering::Relaxed) == 1));
    }

    #[test]
    fn concurrent_callers_each_get_all_their_tasks_done() {
        std::thread::scope(|scope| {
            for threads in [1, 2, 5, 20] {
                scope.spawn(move || [0, 1, 7, 1000].map(|tasks| each_task_runs_once(threads, tasks)));
            }
        });
    }

    #[test]
    fn a_panic_in_a_worker_reaches_the_caller() {
        let outcome = panics::catch(|| {
            let arrived = AtomicU32::new(0);
            run(2, 2, &|tasks: &mut Tasks| {
                arrived.fetch_add(1, Ordering::Relaxed);
                crate::process::lock::wait_until(|| arrived.load(Ordering::Relaxed) == 2);
                assert_eq!(tasks.seat(), 0, "on purpose");
            });
            Ok(())
        });
        assert_eq!(outcome, Err(Error::Internal));
        each_task_runs_once(2, 100);
    }
}
