use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use kvern_base::failure;
use kvern_base::testing::in_child;

use super::sync::PATIENCE;
use super::*;

#[test]
fn tiles_cover_a_matrix_once() {
    for threads in [1, 2, 5] {
        let mut pool = Pool::new(threads).unwrap();
        for (rows, row_len, tile) in [(0, 4, [1, 1]), (1, 1, [3, 3]), (37, 50, [4, 7]), (300, 3, [1, 3])] {
            let mut matrix = vec![0; rows * row_len];
            for _ in 0..200 {
                pool.for_each_tile(&mut matrix, Tiling { row_len, tile }, |mut tile, _| {
                    for row in tile.rows() {
                        let indices = tile.columns().map(|column| row * row_len + column);
                        tile.row(row).iter_mut().zip(indices).for_each(|(cell, index)| *cell += index + 1);
                    }
                });
            }
            assert!(matrix.iter().enumerate().all(|(index, &cell)| cell == 200 * (index + 1)));
        }
    }
}

#[test]
fn groups_cover_a_matrix_once() {
    for threads in [1, 2, 5] {
        let mut pool = Pool::new(threads).unwrap();
        for (rows, row_len, step) in [(0, 4, 1), (1, 1, 3), (37, 50, 7), (300, 3, 1)] {
            let (mut matrix, mut memory) = (vec![0; rows * row_len], vec![9; Groups::memory_len(rows)]);
            let key = |row: usize| row * row % 11;
            let groups = Groups::new(rows, key, 5, &mut memory);
            for _ in 0..200 {
                pool.for_each_group(&mut matrix, [row_len, step], &groups, |mut tile, _| {
                    assert!(tile.height() <= 5 && tile.columns().start.is_multiple_of(step));
                    for member in 0..tile.height() {
                        let row = tile.row_of(member);
                        assert_eq!(tile.key(), key(row));
                        let indices = tile.columns().map(|column| row * row_len + column);
                        tile.row(member).iter_mut().zip(indices).for_each(|(cell, index)| *cell += index + 1);
                    }
                });
            }
            assert!(matrix.iter().enumerate().all(|(index, &cell)| cell == 200 * (index + 1)));
        }
    }
}

#[test]
fn idle_workers_sleep_and_wake() {
    let mut pool = Pool::new(3).unwrap();
    thread::sleep(50 * PATIENCE);
    let (meeting, leaders) = (Barrier::new(3), AtomicUsize::new(0));
    pool.for_each(3, &|_, _| _ = leaders.fetch_add(meeting.wait().is_leader().into(), SeqCst));
    assert_eq!(leaders.into_inner(), 1);
}

fn fail_on_a_worker(pool: &mut Pool) {
    let (meeting, caller) = (Barrier::new(2), thread::current().id());
    let outcome = failure::catch(|| {
        pool.for_each(2, &|_, _| {
            meeting.wait();
            assert!(thread::current().id() == caller, "on a worker");
        });
    });
    assert_eq!(outcome, Err("on a worker".into()));
}

#[test]
fn a_workers_panic_is_reported_once_with_its_own_trace() {
    let report = in_child(&[], || {
        failure::install_hook();
        fail_on_a_worker(&mut Pool::new(2).unwrap());
    });
    assert!(
        report.starts_with("internal failure in thread kvern-1 ") && report.contains("drain"),
        "{report}"
    );
    assert_eq!(report.matches("internal failure").count(), 1, "{report}");
}

#[test]
fn a_workers_panic_reaches_the_caller_and_the_pool_lives_on() {
    let mut pool = Pool::new(2).unwrap();
    fail_on_a_worker(&mut pool);
    let done = AtomicUsize::new(0);
    pool.for_each(100, &|tasks, _| _ = done.fetch_add(tasks.len(), SeqCst));
    assert_eq!(done.into_inner(), 100);
}

/// `cargo xtask sanitize` runs this to show that it can fail.
#[cfg(feature = "planted-race")]
#[test]
#[ignore = "has a data race on purpose"]
fn planted_race() {
    let (mut rows, meeting) = ([0.0f32; 2], Barrier::new(2));
    let tiling = Tiling { row_len: 1, tile: [1, 1] };
    Pool::new(2).unwrap().for_each_tile(&mut rows, tiling, |mut tile, _| {
        let row = tile.rows().start;
        let own = tile.row(row).as_mut_ptr();
        meeting.wait();
        // SAFETY: there is none. Each thread writes its own row and checks the other's.
        unsafe {
            own.write_volatile(1.0);
            assert!(own.sub(row).add(1 - row).read_volatile().is_finite());
        }
    });
}
