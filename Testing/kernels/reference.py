"""Each kernel's equation in plain NumPy and SciPy, in double precision."""

import itertools

import numpy as np
from scipy import ndimage, sparse


def dense(band):
    matrix = np.zeros((band.size, band.input_size))
    for row, (start, weights) in enumerate(zip(band.starts, band.weights, strict=True)):
        matrix[row, start : start + len(weights)] = weights
    return matrix


def filtered(stack, x, y, z):
    return np.einsum("czyx,Zz,Yy,Xx->cZYX", stack, dense(z), dense(y), dense(x), optimize=True)


def shifted(array, axis, by):
    """The value `by` voxels along x, y or z (axis 0, 1, 2), held at the faces."""
    size = array.shape[-1 - axis]
    return np.take(array, np.clip(np.arange(size) + by, 0, size - 1), axis=-1 - axis)


def warp(image, matrix, field, vector_to_image, outside):
    indices = np.indices(field.shape[1:])[::-1]
    points = np.einsum("ab,b...->a...", matrix[:3, :3], indices) + np.einsum("ab,b...->a...", vector_to_image, field)
    points += matrix[:3, 3, None, None, None]
    values = np.array([ndimage.map_coordinates(c, points[::-1], float, order=1, mode="nearest") for c in image])
    sizes = np.reshape(image.shape[:0:-1], (3, 1, 1, 1))
    beyond = ((points < -0.5) | (points > sizes - 0.5)).any(axis=0)
    return values if outside is None else np.where(beyond, outside, values)


def jacobian(field, world_to_index):
    slopes = [np.gradient(field, axis=3 - a) if field.shape[3 - a] > 1 else 0 * field for a in range(3)]
    return np.linalg.det(np.eye(3) + np.einsum("ac...,ab->...cb", slopes, world_to_index))[None]


def self_similarity(image, reach, bands, floor):
    neighbours = [(axis, shifted(image[0], axis, sign * reach[axis])) for axis in range(3) for sign in (-1, 1)]
    squares = [(a - b) ** 2 for (i, a), (j, b) in itertools.combinations(neighbours, 2) if i != j]
    distances = filtered(np.array(squares), *bands)
    distances -= distances.min(axis=0)
    return 1 / (1 + distances / (distances.mean(axis=0) + floor**2))


def mean_gradient(fixed, warped, spacing):
    mean = (fixed + warped) / 2
    return np.array([(shifted(mean, a, 1) - shifted(mean, a, -1)) / (2 * spacing[a]) for a in range(3)])


def motion_tensor(fixed, warped, spacing, bands, weight, outlier):
    terms = [*mean_gradient(fixed, warped, spacing), warped - fixed]
    pairs = (0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3)
    products = np.array([(terms[a] * terms[b]).sum(axis=0) for a, b in pairs])
    products *= weight / np.sqrt(1 + (terms[3] ** 2).sum(axis=0) / outlier**2)
    return filtered(np.where(np.isnan(products).any(axis=0), 0, products), *bands)


def normal_equations(tensor, field, stiffness, coupling, damping):
    """The matrix and right side whose solution minimises the linearised energy. Unknowns are node by node."""
    nodes = stiffness.size
    numbers, weights = np.arange(nodes).reshape(stiffness.shape), stiffness.ravel()
    laplacian = sparse.csr_array((nodes, nodes))
    for axis in range(3):
        here, there = numbers.ravel(), shifted(numbers, axis, 1).ravel()
        difference = sparse.eye_array(nodes, format="csr")[there] - sparse.eye_array(nodes)
        laplacian += (
            difference.T @ sparse.diags_array(coupling[axis] * (weights[here] + weights[there]) / 2) @ difference
        )
    blocks = tensor[[0, 3, 4, 3, 1, 5, 4, 5, 2]].reshape(3, 3, nodes).transpose(2, 0, 1) + damping * np.eye(3)
    data = sparse.block_diag(list(blocks))
    right = data @ field.reshape(3, -1).T.ravel() - tensor[6:].reshape(3, -1).T.ravel()
    return sparse.csc_array(data + sparse.kron(laplacian, np.eye(3))), right


def horn_schunck(fixed, warped, field, spacing, smoothness, weights, sweeps):
    """Equation 3 of Dou et al., with the misprinted leading factors corrected, about a starting field."""
    gradient = mean_gradient(fixed[0], warped[0], spacing)
    change = warped[0] - fixed[0] - (gradient * field).sum(axis=0)
    gradient, change = np.where(np.isnan(change), 0, gradient), np.nan_to_num(change)
    for _ in range(sweeps):
        mean = sum(weights[a] * (shifted(field, a, 1) + shifted(field, a, -1)) for a in range(3))
        field = mean - gradient * ((gradient * mean).sum(axis=0) + change) / (smoothness**2 + (gradient**2).sum(axis=0))
    return field


def unfolded(field, spacing, safe, rounds):
    for _ in range(rounds):
        slopes = []
        for axis in range(3):
            slope = (shifted(field, axis, 1) - field) / spacing[axis]
            for other in {0, 1, 2} - {axis}:
                slope = (slope + shifted(slope, other, 1)) / 2
            slopes.append(slope)
        corners = np.linalg.det(np.eye(3) + np.einsum("ac...->...ca", slopes)) < safe
        for axis in range(3):
            corners = corners | shifted(corners, axis, -1)
        mean = (field + sum(shifted(field, axis, by) for axis in range(3) for by in (-1, 1))) / 7
        field = np.where(corners, mean, field)
    return field
