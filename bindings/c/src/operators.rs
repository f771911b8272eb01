//! Reduction operators: the user's functions, and the arithmetic that only C has.

use std::sync::Arc;

use rmpi_datatype::{Kernel, KernelFn, Operator, Primitive};
use rmpi_rt::runtime::job;
use rmpi_rt::{Result, error};

use crate::abi::Handle;
use crate::kind::{Pointer, Width, register, release};
use crate::objects::{Datatype, Op};

entry_points!("operators");

/// `MPI_User_function` or `MPI_User_function_c`, by the type of its length.
type UserFunction<Length> = unsafe extern "C-unwind" fn(Pointer, Pointer, *mut Length, *mut Handle);

fn create<Length: Width + 'static>(function: Option<UserFunction<Length>>, commutative: bool) -> Result<Op> {
    let function = function.ok_or_else(|| error!(Arg, "user_fn is a null pointer"))?;
    let call = move |input: *const u8, inout: *mut u8, count: usize, datatype: &Arc<Datatype>| {
        // The user may have freed the handle since the reduction began.
        let handle = register(datatype.clone()).unwrap_or_else(|error| {
            job::abort(error.class() as i32, &format!("in a user-defined operator: {error}"))
        });
        let mut done = 0;
        while done < count {
            // More elements than an `int` can count take several calls.
            let mut length = Length::try_from((count - done) as i64).unwrap_or_else(|_| i32::MAX.into());
            let skip = (done as isize).wrapping_mul(datatype.extent());
            done += length.into() as usize;
            // SAFETY: the program registered a function with this signature. rt passes buffers of `count` elements,
            // and `length` of them remain from `skip` on.
            unsafe {
                function(
                    input.wrapping_offset(skip).cast_mut(),
                    inout.wrapping_offset(skip),
                    &mut length,
                    &mut { handle },
                )
            };
        }
        release::<Datatype>(handle);
    };
    Ok(Op::user(call, commutative))
}

/// The kernels for one C floating type, as `native/wide_floats.c` lists them.
#[repr(C)]
struct FloatKernels {
    sum: KernelFn,
    prod: KernelFn,
    min: KernelFn,
    max: KernelFn,
    complex_prod: KernelFn,
    min_loc: KernelFn,
    max_loc: KernelFn,
}

// SAFETY: both are constants that `native/wide_floats.c` defines with this layout.
unsafe extern "C" {
    safe static rmpi_long_double_kernels: FloatKernels;
    safe static rmpi_quad_kernels: FloatKernels;
}

/// Gives rt the kernels for long doubles and 128-bit floats, which Rust lacks.
pub fn supply_wide_floats() {
    rmpi_rt::object::op::supply_wide_floats(wide_floats);
}

fn wide_floats(operator: Operator, primitive: Primitive) -> Option<Kernel> {
    use Primitive::{ComplexF128, ComplexLongDouble, F128, LongDouble, LongDoubleI32};
    let kernels =
        if matches!(primitive, F128 | ComplexF128) { &rmpi_quad_kernels } else { &rmpi_long_double_kernels };
    let function = match (operator, primitive) {
        (Operator::Sum, LongDouble | F128 | ComplexLongDouble | ComplexF128) => kernels.sum,
        (Operator::Prod, LongDouble | F128) => kernels.prod,
        (Operator::Prod, ComplexLongDouble | ComplexF128) => kernels.complex_prod,
        (Operator::Min, LongDouble | F128) => kernels.min,
        (Operator::Max, LongDouble | F128) => kernels.max,
        (Operator::MinLoc, LongDoubleI32) => kernels.min_loc,
        (Operator::MaxLoc, LongDoubleI32) => kernels.max_loc,
        _ => return None,
    };
    Some(Kernel::from_fn(primitive, function))
}
