//! Looking into a session or a model: numeric checks, a drawing of the graph, and profiles.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use kvern::Profile;

use crate::handle::{borrow_mut, create, free, read};
use crate::model::kvern_model;
use crate::pointers::{Buffer, file_path, given};
use crate::session::kvern_session;
use crate::status::{guard, kvern_status};

/// A record of the steps of the sessions and models that it is given to.
pub struct kvern_profile(Profile);

/// Sets whether a run fails at the first result that is NaN or infinite, with an error that locates it.
///
/// The checks start off in a release build of kvern, unless KVERN_CHECK_NAN is 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_session_check_numbers(session: *mut kvern_session, on: bool) -> kvern_status {
    // SAFETY: by the header's rules.
    guard(|| unsafe { borrow_mut(session) }.map(|mut session| session.check_numbers(on)))
}

/// Gives the session's graph in Graphviz's DOT language. `len` counts the NUL at its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_session_graphviz(
    session: Option<&kvern_session>,
    text: *mut c_char,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    read(session, |session| unsafe { Buffer::new(text, capacity, len) }?.fill_text(&session.graphviz()))
}

/// Makes an empty record.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_profile_new(profile: Option<&mut MaybeUninit<*mut kvern_profile>>) -> kvern_status {
    create(profile, || Ok(kvern_profile(Profile::new())))
}

/// Records later runs in `profile`, or stops recording if that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_session_profile(
    session: *mut kvern_session,
    profile: Option<&kvern_profile>,
) -> kvern_status {
    guard(|| {
        // SAFETY: by the header's rules.
        unsafe { borrow_mut(session) }.map(|mut session| session.profile(profile.map(|profile| &profile.0)))
    })
}

/// Records later answers in `profile`, or stops recording if that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_model_profile(
    model: *mut kvern_model,
    profile: Option<&kvern_profile>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    guard(|| unsafe { borrow_mut(model) }.map(|mut model| model.profile(profile.map(|profile| &profile.0))))
}

/// Gives a table of time by op. `len` counts the NUL at its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_profile_table(
    profile: Option<&kvern_profile>,
    text: *mut c_char,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    guard(|| {
        // SAFETY: by the header's rules.
        unsafe { Buffer::new(text, capacity, len) }?.fill_text(&given(profile, "profile")?.0.to_string())
    })
}

/// Saves the first 524,288 steps as a JSON trace, which Perfetto opens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_profile_save(
    profile: Option<&kvern_profile>,
    path: *const c_char,
) -> kvern_status {
    // SAFETY: by the header's rules.
    guard(|| Ok(given(profile, "profile")?.0.save(unsafe { file_path(path, "path") }?)?))
}

/// Frees the handle. The record lasts while a session or a model is adding to it.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_profile_free(profile: Option<Box<kvern_profile>>) {
    free(profile);
}
