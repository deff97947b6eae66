"""Walking the caller's arrays, of any dtype and layout, as blocks."""
