//! A list of numbers that takes constant memory if it is regular.

/// Numbers that are looked up by index, such as one for each rank.
///
/// It is kept in the smaller of two forms. All arithmetic wraps, so the numbers may fall as well as rise.
#[derive(Clone, Debug)]
pub struct Series {
    len: usize,
    form: Form,
}

#[derive(Clone, Debug)]
enum Form {
    /// Arithmetic progressions, end to end.
    Runs(Box<[Run]>),
    /// The pattern again and again, `advance` higher each time. Any list is one, with itself for its pattern.
    Periodic { pattern: Box<[usize]>, advance: usize },
}

#[derive(Clone, Copy, Debug)]
struct Run {
    index: usize,
    first: usize,
    step: usize,
}

impl FromIterator<usize> for Series {
    fn from_iter<I: IntoIterator<Item = usize>>(values: I) -> Self {
        let values: Vec<_> = values.into_iter().collect();
        let steps: Vec<_> = values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
        let (mut runs, mut index) = (Vec::new(), 0);
        while let Some(&first) = values.get(index) {
            let step = steps.get(index).copied().unwrap_or(0);
            runs.push(Run { index, first, step });
            index += 1 + steps[index..].iter().take_while(|other| **other == step).count();
        }
        let period = shortest_period(&steps);
        let form = if runs.len() <= 1 || size_of_val(&runs[..]) <= size_of_val(&values[..period]) {
            Form::Runs(runs.into())
        } else {
            Form::Periodic {
                pattern: values[..period].into(),
                advance: values[period].wrapping_sub(values[0]),
            }
        };
        Self { len: values.len(), form }
    }
}

impl Series {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn at(&self, index: usize) -> usize {
        assert!(index < self.len);
        let (first, step, times) = match &self.form {
            Form::Runs(runs) => {
                let run = runs[runs.partition_point(|run| run.index <= index) - 1];
                (run.first, run.step, index - run.index)
            }
            Form::Periodic { pattern, advance } => {
                (pattern[index % pattern.len()], *advance, index / pattern.len())
            }
        };
        first.wrapping_add(step.wrapping_mul(times))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        (0..self.len).map(|index| self.at(index))
    }

    /// How many of the numbers, which must ascend, are below `value`.
    pub fn count_below(&self, value: usize) -> usize {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.at(middle) < value { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    /// The memory that it owns.
    pub fn heap_bytes(&self) -> usize {
        match &self.form {
            Form::Runs(runs) => size_of_val(&**runs),
            Form::Periodic { pattern, .. } => size_of_val(&**pattern),
        }
    }
}

/// The least shift under which a list matches itself, by the Knuth-Morris-Pratt failure function.
fn shortest_period(list: &[usize]) -> usize {
    let mut borders = vec![0; list.len()];
    for end in 1..list.len() {
        let mut border = borders[end - 1];
        while border > 0 && list[border] != list[end] {
            border = borders[border - 1];
        }
        borders[end] = border + usize::from(list[border] == list[end]);
    }
    list.len() - borders.last().unwrap_or(&0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_list_comes_back_and_takes_no_more_than_itself() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let choices = [0, 1, 2, usize::MAX, random.usize(..)];
            let (len, kinds) = (random.usize(..30), random.usize(1..=choices.len()));
            let list: Vec<_> = (0..len).map(|_| choices[random.usize(..kinds)]).collect();
            let series: Series = list.iter().copied().collect();
            assert_eq!(series.iter().collect::<Vec<_>>(), list);
            assert!(series.heap_bytes() <= size_of_val(&list[..]).max(size_of::<Run>()));
        }
    }

    #[test]
    fn regular_lists_take_constant_memory() {
        let lists: [fn(usize) -> usize; 5] =
            [|_| 8, |at| usize::MAX - 3 * at, |at| usize::from(at == 0), |at| at % 4 / 3, |at| at * 10 / 3];
        for list in lists {
            let series: Series = (0..100_000).map(list).collect();
            assert!(series.iter().eq((0..100_000).map(list)));
            assert!(series.heap_bytes() <= 48, "{series:?}");
        }
    }
}
