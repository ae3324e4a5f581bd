"""Radiographs: `scenes` draws them on the CPU, and `kernels` renders them on either device."""
