//! Cartesian grids of ranks.

use std::array;
use std::ops::Deref;

use rmpi_dispatch::functions::comm;
use rmpi_dispatch::functions::tools::Span;
use rmpi_rt::Rank;
use rmpi_rt::comm::topology::{Axis, Cart, dims_create};

use crate::envelope::{ToRank, int};
use crate::{Comm, Result};

/// A communicator whose ranks form a grid of `N` dimensions, in row-major order.
///
/// ```
/// # let world = rmpi::init()?.world();
/// let ring = world.grid([0], [true])?;
/// let (left, right) = ring.shift(0, 1)?;
/// let mut token = ring.rank();
/// ring.send_recv_in_place(&mut token, right, left, 0)?;
/// assert_eq!(Some(token), left);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Grid<const N: usize> {
    comm: Comm,
    cart: Cart,
}

impl Comm {
    /// Arranges all ranks in a grid. A dimension of 0 is chosen so that the grid is as even as it can be, and
    /// the ends of a `periodic` one are joined. All ranks call this, and keep their numbers.
    pub fn grid<const N: usize>(&self, dims: [usize; N], periodic: [bool; N]) -> Result<Grid<N>> {
        let _span = Span::enter("grid");
        let describe = || {
            let mut lens = dims.iter().map(|&len| int(len, "dimension")).collect::<Result<Vec<_>>>()?;
            dims_create(self.size() as i32, &mut lens)?;
            let axes = lens.into_iter().zip(periodic).map(|(len, periodic)| Axis { len, periodic });
            Ok(Cart::new(axes.collect(), self.size())?)
        };
        let cart = self.or_fail_constructor(describe())?;
        let comm = comm::cart_create(self.shared(), cart.axes().to_vec())?;
        Ok(Grid { comm: Comm::new(comm.expect("the grid has room for all ranks")), cart })
    }
}

impl<const N: usize> Grid<N> {
    /// The number of ranks along each dimension.
    pub fn dims(&self) -> [usize; N] {
        array::from_fn(|axis| self.cart.axes()[axis].len as usize)
    }

    /// This rank's coordinates.
    pub fn coordinates(&self) -> [usize; N] {
        self.coordinates_of(self.rank()).expect("this rank is in its grid")
    }

    /// The coordinates of any rank.
    pub fn coordinates_of(&self, rank: usize) -> Result<[usize; N]> {
        let coordinates = self.cart.coordinates(rank.to_rank()?)?;
        Ok(array::from_fn(|axis| coordinates[axis] as usize))
    }

    /// The rank at some coordinates, which wrap round in periodic dimensions.
    pub fn rank_at(&self, coordinates: [usize; N]) -> Result<usize> {
        let coordinates = coordinates.iter().map(|&at| int(at, "coordinate")).collect::<Result<Vec<_>>>()?;
        Ok(self.cart.rank(&coordinates)?.0 as usize)
    }

    /// The ranks `distance` before and after this one along `axis`: the source and the destination of a
    /// shift. Past the end of the grid there is `None`, with which sends and receives do nothing.
    pub fn shift(&self, axis: usize, distance: i32) -> Result<(Option<usize>, Option<usize>)> {
        let ends = self.cart.shift(Rank(self.rank() as i32), int(axis, "axis")?, distance)?;
        Ok(ends.map(|rank| rank.0.try_into().ok()).into())
    }

    /// The communicator of the ranks whose coordinates differ from this one's only along the axes to `keep`,
    /// such as its row. All ranks call this.
    pub fn sub(&self, keep: [bool; N]) -> Result<Comm> {
        let _span = Span::enter("sub");
        Ok(Comm::new(comm::cart_sub(self.shared(), &keep)?))
    }
}

impl<const N: usize> Deref for Grid<N> {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.comm
    }
}
