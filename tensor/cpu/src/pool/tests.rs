use std::sync::Barrier;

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
fn idle_workers_sleep_and_wake() {
    let mut pool = Pool::new(3).unwrap();
    while pool.shared.sleepers.load(SeqCst) < 2 {
        thread::sleep(PATIENCE);
    }
    let (meeting, leaders) = (Barrier::new(3), AtomicUsize::new(0));
    pool.for_each(3, &|_, _| _ = leaders.fetch_add(meeting.wait().is_leader().into(), SeqCst));
    assert_eq!(leaders.into_inner(), 1);
}

#[test]
fn a_workers_panic_reaches_the_caller_and_the_pool_lives_on() {
    let mut pool = Pool::new(2).unwrap();
    let (meeting, caller) = (Barrier::new(2), thread::current().id());
    let failed = panic::catch_unwind(AssertUnwindSafe(|| {
        pool.for_each(2, &|_, _| {
            meeting.wait();
            assert!(thread::current().id() == caller, "on a worker");
        });
    }));
    assert_eq!(failed.unwrap_err().downcast_ref(), Some(&"on a worker"));

    let done = AtomicUsize::new(0);
    pool.for_each(100, &|tasks, _| _ = done.fetch_add(tasks.len(), SeqCst));
    assert_eq!(done.into_inner(), 100);
}
