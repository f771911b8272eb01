//! The arrays and views of `ndarray` as data, in their logical order.

use ndarray::{ArrayBase, ArrayRef, Dimension};
use rmpi_datatype::Datatype as Layout;
use rmpi_rt::base::buffer::Buffer;

use crate::data::{Readable, Writable};
use crate::datatype::buffer;
use crate::view::{pick, refused};
use crate::{Data, DataMut, Datatype, Result};

fn describe<T: Datatype, D: Dimension>(first: *const T, array: &ArrayRef<T, D>) -> Result<Buffer> {
    if array.is_standard_layout() {
        return buffer(first, array.len());
    }
    let mut axes = array.shape().iter().zip(array.strides()).rev();
    pick(first, |value| {
        axes.try_fold(value.clone(), |inner, (&len, &stride)| {
            // The stride of an axis of one value means nothing, and may be anything.
            Layout::hvector(len, 1, if len > 1 { stride * size_of::<T>() as isize } else { 0 }, &inner)
                .map_err(refused)
        })
    })
}

impl<T: Datatype, D: Dimension> Data for ArrayRef<T, D> {
    type Item = T;
}

impl<T: Datatype, D: Dimension> DataMut for ArrayRef<T, D> {}

impl<T: Datatype, D: Dimension> Readable for ArrayRef<T, D> {
    fn buffer(&self) -> Result<Buffer> {
        describe(self.as_ptr(), self)
    }
}

impl<T: Datatype, D: Dimension> Writable for ArrayRef<T, D> {
    fn buffer_mut(&mut self) -> Result<Buffer> {
        describe(self.as_mut_ptr(), self)
    }
}

impl<T: Datatype, S: ndarray::Data<Elem = T>, D: Dimension> Data for ArrayBase<S, D> {
    type Item = T;
}

impl<T: Datatype, S: ndarray::DataMut<Elem = T>, D: Dimension> DataMut for ArrayBase<S, D> {}

impl<T: Datatype, S: ndarray::Data<Elem = T>, D: Dimension> Readable for ArrayBase<S, D> {
    fn buffer(&self) -> Result<Buffer> {
        ArrayRef::buffer(self)
    }
}

impl<T: Datatype, S: ndarray::DataMut<Elem = T>, D: Dimension> Writable for ArrayBase<S, D> {
    fn buffer_mut(&mut self) -> Result<Buffer> {
        // Borrowing it so first copies an array whose values are shared.
        ArrayRef::buffer_mut(self)
    }
}
