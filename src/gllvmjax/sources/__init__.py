"""What relates a grouping's levels: a pedigree, a tree, a matrix, space or time. Each gives a sparse precision."""
