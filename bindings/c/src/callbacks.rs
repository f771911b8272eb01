//! The Rust types of the users' functions, under their names in `mpi.h`.

#![allow(non_camel_case_types, dead_code, reason = "the list follows mpi.h")]

use crate::abi::{Handle, Status};
use crate::kind::Pointer;

pub type MPI_User_function = unsafe extern "C-unwind" fn(Pointer, Pointer, *mut i32, *mut Handle);
pub type MPI_User_function_c = unsafe extern "C-unwind" fn(Pointer, Pointer, *mut i64, *mut Handle);

pub type MPI_Grequest_query_function = unsafe extern "C-unwind" fn(Pointer, *mut Status) -> i32;
pub type MPI_Grequest_free_function = unsafe extern "C-unwind" fn(Pointer) -> i32;
pub type MPI_Grequest_cancel_function = unsafe extern "C-unwind" fn(Pointer, i32) -> i32;

pub type MPI_File_errhandler_function = unsafe extern "C-unwind" fn(*mut usize, *mut i32, ...);
pub type MPI_Datarep_extent_function = unsafe extern "C-unwind" fn(Handle, *mut i64, usize) -> i32;
pub type MPI_Datarep_conversion_function =
    unsafe extern "C-unwind" fn(Pointer, Handle, i32, Pointer, i64, usize) -> i32;
pub type MPI_Datarep_conversion_function_c =
    unsafe extern "C-unwind" fn(Pointer, Handle, i64, Pointer, i64, usize) -> i32;

pub type MPI_T_event_cb_function = unsafe extern "C" fn(usize, usize, i32, usize);
pub type MPI_T_event_free_cb_function = unsafe extern "C" fn(usize, i32, usize);
pub type MPI_T_event_dropped_cb_function = unsafe extern "C" fn(i64, usize, i32, i32, usize);

pub type MPI_Copy_function =
    unsafe extern "C-unwind" fn(Handle, i32, usize, usize, *mut usize, *mut i32) -> i32;
pub type MPI_Delete_function = unsafe extern "C-unwind" fn(Handle, i32, usize, usize) -> i32;
pub type MPI_Comm_copy_attr_function = MPI_Copy_function;
pub type MPI_Comm_delete_attr_function = MPI_Delete_function;
pub type MPI_Type_copy_attr_function = MPI_Copy_function;
pub type MPI_Type_delete_attr_function = MPI_Delete_function;
pub type MPI_Win_copy_attr_function = MPI_Copy_function;
pub type MPI_Win_delete_attr_function = MPI_Delete_function;

pub type MPI_Comm_errhandler_function = unsafe extern "C-unwind" fn(*mut Handle, *mut i32, ...);
pub type MPI_Session_errhandler_function = MPI_Comm_errhandler_function;
pub type MPI_Win_errhandler_function = MPI_Comm_errhandler_function;
