/* With kernel.c, a Python extension that a campaign may build and load. */
#include <Python.h>

long kernel(void);

static PyObject *answer(PyObject *self, PyObject *unused) { return PyLong_FromLong(kernel()); }

static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", NULL, -1, methods};

PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
