//! Random nested types, each with its type map written out by brute force from the standard's definitions.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::{Datatype, Distribution, Order, Primitive};

/// Types are not built on one with more scalars than this.
const MAX_SCALARS: usize = 400;

#[derive(Clone, Debug)]
pub struct Model {
    pub datatype: Datatype,
    /// Each scalar and its displacement.
    pub entries: Vec<(Primitive, isize)>,
    /// The lower and upper bound, if there is any entry or marker.
    bounds: Option<(isize, isize)>,
    marked: bool,
}

impl Model {
    pub fn primitive(primitive: Primitive) -> Model {
        let entries = match primitive.pair() {
            Some((value, index)) => vec![(value, 0), (index, value.size().max(index.size()) as isize)],
            None => vec![(primitive, 0)],
        };
        let end = entries.iter().map(|&(scalar, at)| at + scalar.size() as isize).max().unwrap();
        Model { datatype: primitive.into(), entries, bounds: Some((0, end)), marked: false }.padded()
    }

    pub fn lb(&self) -> isize {
        self.bounds.map_or(0, |bounds| bounds.0)
    }

    pub fn extent(&self) -> isize {
        self.bounds.map_or(0, |(lb, ub)| ub - lb)
    }

    /// The displacement of each packed byte of `count` elements.
    pub fn bytes(&self, count: usize) -> Vec<isize> {
        let element = || self.entries.iter().flat_map(|&(scalar, at)| at..at + scalar.size() as isize);
        (0..count as isize).flat_map(|index| element().map(move |at| at + index * self.extent())).collect()
    }

    fn padded(mut self) -> Model {
        let align = self.entries.iter().map(|entry| entry.0.align()).max().unwrap_or(1) as isize;
        while let Some((lb, ub)) =
            self.bounds.as_mut().filter(|(lb, ub)| !self.marked && (*ub - *lb) % align != 0)
        {
            *ub = (*ub + 1).max(*lb);
        }
        self
    }

    /// One copy of each part at its displacement.
    fn of<'a>(datatype: crate::Result<Datatype>, parts: impl Iterator<Item = (&'a Model, isize)>) -> Model {
        let parts: Vec<_> = parts.collect();
        let marked = parts.iter().any(|part| part.0.marked);
        let deciding = parts.iter().filter(|part| part.0.marked == marked);
        let bounds = deciding.filter_map(|(part, at)| part.bounds.map(|(lb, ub)| (lb + at, ub + at)));
        let entries = parts
            .iter()
            .flat_map(|(part, by)| part.entries.iter().map(move |&(scalar, at)| (scalar, at + by)));
        let bounds = bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        Model { datatype: datatype.unwrap(), entries: entries.collect(), bounds, marked }.padded()
    }

    fn block(&self, length: usize, at: isize) -> impl Iterator<Item = (&Model, isize)> {
        (0..length as isize).map(move |index| (self, at + index * self.extent()))
    }

    fn blocks(
        &self,
        datatype: crate::Result<Datatype>,
        blocks: impl IntoIterator<Item = (usize, isize)>,
    ) -> Model {
        Model::of(datatype, blocks.into_iter().flat_map(|(length, at)| self.block(length, at)))
    }

    pub fn hvector(&self, count: usize, block: usize, stride: isize) -> Model {
        let datatype = Datatype::hvector(count, block, stride, &self.datatype);
        self.blocks(datatype, (0..count as isize).map(|index| (block, index * stride)))
    }

    pub fn hindexed(&self, blocks: &[(usize, isize)]) -> Model {
        self.blocks(Datatype::hindexed(blocks.to_vec(), &self.datatype), blocks.to_vec())
    }

    pub fn resized(&self, lb: isize, extent: isize) -> Model {
        let datatype = Datatype::resized(lb, extent, &self.datatype).unwrap();
        Model { datatype, entries: self.entries.clone(), bounds: Some((lb, lb + extent)), marked: true }
    }

    /// The elements of an array whose index in every dimension passes `chosen`.
    fn array(
        &self,
        datatype: crate::Result<Datatype>,
        sizes: &[usize],
        order: Order,
        chosen: impl Fn(usize, usize) -> bool,
    ) -> Model {
        let total: usize = sizes.iter().product();
        let wanted = |&flat: &usize| {
            (0..sizes.len()).all(|dimension| {
                let faster = if order == Order::C { &sizes[dimension + 1..] } else { &sizes[..dimension] };
                chosen(dimension, flat / faster.iter().product::<usize>() % sizes[dimension])
            })
        };
        let all =
            self.blocks(datatype, (0..total).filter(wanted).map(|flat| (1, flat as isize * self.extent())));
        Model { bounds: Some((0, total as isize * self.extent())), marked: true, ..all }
    }
}

fn order() -> impl Strategy<Value = Order> {
    select(vec![Order::C, Order::Fortran])
}

fn vectors(child: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    let count = prop_oneof![0..5usize, 0..40usize];
    (child, count, 0..4usize, -4..9isize, -70..140isize, 0..3).prop_map(
        |(child, count, block, stride, bytes, form)| {
            let strided = (0..count as isize).map(|index| (block, index * stride * child.extent()));
            match form {
                0 => child.blocks(Datatype::repeated(count, &child.datatype), [(count, 0)]),
                1 => child.blocks(Datatype::vector(count, block, stride, &child.datatype), strided),
                _ => child.hvector(count, block, bytes),
            }
        },
    )
}

fn lists(child: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    (child, vec((0..4usize, -2..7isize), 0..24), 0..4).prop_map(|(child, steps, form)| {
        let block = steps.first().map_or(1, |step| step.0);
        let mut at = 0;
        let walk = steps.iter().map(|&(length, step)| {
            at += step;
            (if form < 2 { length } else { block }, at)
        });
        let blocks: Vec<_> = walk.collect();
        let scaled: Vec<_> = blocks.iter().map(|&(length, at)| (length, at * child.extent())).collect();
        let starts = |blocks: &[(usize, isize)]| blocks.iter().map(|block| block.1).collect::<Vec<_>>();
        let spread: Vec<_> = blocks.iter().map(|&(length, at)| (length, at * 11)).collect();
        match form {
            0 => child.blocks(Datatype::indexed(blocks, &child.datatype), scaled),
            1 => child.hindexed(&spread),
            2 => child.blocks(Datatype::indexed_block(block, starts(&blocks), &child.datatype), scaled),
            _ => child.blocks(Datatype::hindexed_block(block, starts(&spread), &child.datatype), spread),
        }
    })
}

fn structs(child: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    vec((0..3usize, prop_oneof![Just(0), 0..9isize, -90..90isize], child), 0..5).prop_map(|mut fields| {
        let mut end = 0;
        for (length, at, child) in &mut fields {
            *at += end;
            end = *at + *length as isize * child.extent();
        }
        let datatype =
            Datatype::structure(fields.iter().map(|(length, at, child)| (*length, *at, &child.datatype)));
        Model::of(datatype, fields.iter().flat_map(|(length, at, child)| child.block(*length, *at)))
    })
}

fn subarrays(child: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    (child, vec((0..2usize, 0..4usize, 0..2usize), 1..4), order()).prop_map(|(child, dimensions, order)| {
        let starts: Vec<_> = dimensions.iter().map(|d| d.0).collect();
        let subsizes: Vec<_> = dimensions.iter().map(|d| d.1).collect();
        let sizes: Vec<_> = dimensions.iter().map(|d| d.0 + d.1 + d.2).collect();
        let datatype = Datatype::subarray(&sizes, &subsizes, &starts, order, &child.datatype);
        child.array(datatype, &sizes, order, |d, index| (starts[d]..starts[d] + subsizes[d]).contains(&index))
    })
}

fn darrays(child: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    let dimension = (1..10usize, 1..4usize, 0..4usize, 1..4usize);
    (child, vec(dimension, 1..3), 0..9usize, order()).prop_map(|(child, dimensions, rank, order)| {
        let sizes: Vec<_> = dimensions.iter().map(|d| d.0).collect();
        let grid: Vec<_> = dimensions.iter().map(|d| d.1).collect();
        let (blocks, distributions): (Vec<_>, Vec<_>) = (dimensions.iter())
            .map(|&(size, side, kind, block)| match (kind, size.div_ceil(side)) {
                (0, _) => (size, Distribution::None),
                (1, least) => (least, Distribution::Block(None)),
                (2, least) => (least + block, Distribution::Block(Some(least + block))),
                _ => (block, Distribution::Cyclic(block)),
            })
            .unzip();
        let rank = rank % grid.iter().product::<usize>();
        let position = [rank / grid.get(1).unwrap_or(&1), rank % grid[grid.len() - 1]];
        let datatype = Datatype::darray(rank, &sizes, &distributions, &grid, order, &child.datatype);
        child.array(datatype, &sizes, order, |d, index| index / blocks[d] % grid[d] == position[d])
    })
}

/// Types nested up to four deep over `primitives`.
pub fn types(primitives: &'static [Primitive]) -> impl Strategy<Value = Model> {
    select(primitives).prop_map(Model::primitive).prop_recursive(4, 64, 2, |child| {
        let child = child
            .prop_filter("small enough to build on", |child| {
                child.entries.len() <= MAX_SCALARS && child.extent().abs() < 8000
            })
            .boxed();
        prop_oneof![
            4 => vectors(child.clone()),
            3 => lists(child.clone()),
            3 => structs(child.clone()),
            1 => subarrays(child.clone()),
            1 => darrays(child.clone()),
            2 => (child, -9..9isize, -20..150isize).prop_map(|(child, lb, extent)| child.resized(lb, extent)),
        ]
    })
}
