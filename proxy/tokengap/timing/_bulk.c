/* The steps that take many chunks at once. bulk_twin.py defines them, and rows.py has the layouts.
 *
 * They keep no state, and decide nothing: every limit is an argument. Bytes from the network are only compared,
 * and checked for being plain ASCII. Anything that needs a parser goes to Python's.
 */
#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { COLUMNS = 5 };

struct note { double arrived_at, sent_at; uint64_t size; };
struct row { double arrived_at, sent_at, model_gap, model_part; float held; uint32_t chars, text_bytes, size; };
struct span { const char *data; Py_ssize_t size; };

#define SPAN(span) &(span).data, &(span).size

/* Python's bytes need not be aligned, so these two copy. */
static struct row row_at(struct span rows, Py_ssize_t index) {
    struct row row;
    return *(struct row *)memcpy(&row, rows.data + index * sizeof row, sizeof row);
}

static double sample_at(struct span table, Py_ssize_t index) {
    double sample;
    return *(double *)memcpy(&sample, table.data + index * sizeof sample, sizeof sample);
}

static bool ends_with(struct span text, struct span end) {
    return text.size >= end.size && !memcmp(text.data + text.size - end.size, end.data, end.size);
}

static bool is_padding(char c) { return (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z'); }

/* Returns the event up to its padding, or nothing if it does not end in `closing`. */
static struct span without_padding(struct span event, struct span closing) {
    event.size = ends_with(event, closing) ? event.size - closing.size : 0;
    while (closing.size && event.size && is_padding(event.data[event.size - 1])) event.size--;
    return event;
}

/* Returns the characters between `before` and `after`, or 0 if they are not a short text of plain ASCII. */
static uint32_t plain_text(struct span event, struct span before, struct span after, int most, bool *blank) {
    Py_ssize_t size = event.size - before.size - after.size;
    if (size <= 0 || size > most || memcmp(event.data, before.data, before.size) || !ends_with(event, after)) return 0;
    *blank = true;
    for (Py_ssize_t i = 0; i < size; i++) {
        unsigned char c = event.data[before.size + i];
        if (c < ' ' || c > '~' || c == '"' || c == '\\') return 0;
        *blank &= c == ' ';
    }
    return size;
}

static uint32_t number_in(PyObject *output, const char *name) {
    PyObject *value = PyErr_Occurred() ? NULL : PyObject_GetAttrString(output, name);
    uint32_t number = value ? PyLong_AsUnsignedLong(value) : 0;
    Py_XDECREF(value);
    return number;
}

static PyObject *bulk_match(PyObject *module, PyObject *args) {
    struct span notes, before, after, closing;
    struct note note;
    Py_ssize_t start, stop, count = 0, blanks = 0;
    double last_at, longest = 0;
    int word_bytes;
    PyObject *read;
    if (!PyArg_ParseTuple(args, "y#nndy#y#y#iO", SPAN(notes), &start, &stop, &last_at, SPAN(before), SPAN(after),
                          SPAN(closing), &word_bytes, &read))
        return NULL;
    struct row *rows = PyMem_Malloc(notes.size / sizeof note * sizeof *rows);
    if (!rows) return PyErr_NoMemory();
    while (0 <= start && start < stop && notes.size - start >= (Py_ssize_t)sizeof note) {
        memcpy(&note, notes.data + start, sizeof note);
        if (note.size > notes.size - start - sizeof note) break;
        struct span event = {notes.data + start + sizeof note, note.size};
        bool blank = false;
        uint32_t chars = plain_text(without_padding(event, closing), before, after, word_bytes, &blank);
        uint32_t text_bytes = chars;
        if (!chars) {
            PyObject *output = PyObject_CallFunction(read, "y#", event.data, event.size);
            if (output && output != Py_None) {
                chars = number_in(output, "chars");
                text_bytes = number_in(output, "text_bytes");
                blank = number_in(output, "blank");
            }
            Py_XDECREF(output);
            if (!chars || PyErr_Occurred()) break;
        }
        double gap = note.arrived_at - last_at;
        rows[count++] = (struct row){note.arrived_at, note.sent_at, gap, gap, 0, chars, text_bytes, note.size};
        start += sizeof note + note.size;
        last_at = note.arrived_at;
        if (gap > longest) longest = gap;
        blanks = blank ? blanks + 1 : 0;
    }
    Py_ssize_t size = count * sizeof *rows;
    PyObject *result = PyErr_Occurred() ? NULL : Py_BuildValue("y#ndn", rows, size, start, longest, blanks);
    PyMem_Free(rows);
    return result;
}

static PyObject *bulk_lone(PyObject *module, PyObject *args) {
    struct span rows;
    double known_until, threshold, together, spread_share, longest_spread;
    unsigned word_bytes;
    if (!PyArg_ParseTuple(args, "y#ddIddd", SPAN(rows), &known_until, &threshold, &word_bytes, &together,
                          &spread_share, &longest_spread))
        return NULL;
    Py_ssize_t count, all = rows.size / sizeof(struct row);
    for (Py_ssize_t i = all - 1; i > 0; i--)
        if (row_at(rows, i).arrived_at - row_at(rows, i - 1).arrived_at <= together)
            known_until = row_at(rows, i - 1).arrived_at;
    for (count = 0; count < all; count++) {
        struct row row = row_at(rows, count);
        double silence = row.model_gap, hold = row.sent_at - row.arrived_at;
        double spread = Py_MAX(together, Py_MIN(longest_spread, spread_share * silence));
        bool is_plain = silence + hold <= threshold || (row.text_bytes <= word_bytes && 2 * hold < silence);
        if (row.arrived_at + spread >= known_until || !is_plain) break;
    }
    return PyLong_FromSsize_t(count);
}

static PyObject *bulk_gaps(PyObject *module, PyObject *args) {
    struct span rows;
    double received_at, last_arrived_at, last_sent_at, longest = 0;
    unsigned long long chunks, chars;
    if (!PyArg_ParseTuple(args, "y#dddKK", SPAN(rows), &received_at, &last_arrived_at, &last_sent_at, &chunks, &chars))
        return NULL;
    Py_ssize_t count = rows.size / sizeof(struct row);
    PyObject *table = PyBytes_FromStringAndSize(NULL, count * sizeof(double[COLUMNS]));
    PyObject *timeline = table ? PyBytes_FromStringAndSize(NULL, count * sizeof(float[COLUMNS])) : NULL;
    for (Py_ssize_t i = 0; timeline && i < count; i++) {
        struct row row = row_at(rows, i);
        double tbt = row.sent_at - last_sent_at, hold = row.sent_at - row.arrived_at;
        double buffering = tbt > row.model_part ? tbt - row.model_part : 0;
        double samples[COLUMNS] = {tbt, row.arrived_at - last_arrived_at, row.model_gap, buffering, hold};
        if (!chunks) samples[0] = samples[1] = samples[2] = samples[3] = NAN;
        else if (tbt > longest) longest = tbt;
        float drawn[COLUMNS] = {++chunks, row.sent_at - received_at, hold, row.held, chars += row.chars};
        memcpy(PyBytes_AsString(table) + i * sizeof samples, samples, sizeof samples);
        memcpy(PyBytes_AsString(timeline) + i * sizeof drawn, drawn, sizeof drawn);
        last_arrived_at = row.arrived_at;
        last_sent_at = row.sent_at;
    }
    return Py_BuildValue("NNKd", table, timeline, chars, longest);
}

static PyObject *bulk_stalls(PyObject *module, PyObject *args) {
    struct span rows;
    double threshold, last_sent_at, chunks, chars;
    if (!PyArg_ParseTuple(args, "y#dddd", SPAN(rows), &threshold, &last_sent_at, &chunks, &chars)) return NULL;
    Py_ssize_t all = rows.size / sizeof(struct row), count = 0;
    struct stall { double seconds, proxy_seconds, began_at, chunk, chars; } *table = PyMem_Malloc(all * sizeof *table);
    if (!table) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < all; i++) {
        struct row row = row_at(rows, i);
        double tbt = row.sent_at - last_sent_at, by_proxy = tbt > row.model_gap ? tbt - row.model_gap : 0;
        if (tbt > threshold) table[count++] = (struct stall){tbt, by_proxy, last_sent_at, chunks + i, chars};
        last_sent_at = row.sent_at;
        chars += row.chars;
    }
    PyObject *result = PyBytes_FromStringAndSize((char *)table, count * sizeof *table);
    PyMem_Free(table);
    return result;
}

static PyObject *bulk_narrow(PyObject *module, PyObject *args) {
    struct span table;
    unsigned char column;
    if (!PyArg_ParseTuple(args, "y#b", SPAN(table), &column)) return NULL;
    Py_ssize_t all = table.size / sizeof(double), count = 0;
    float *floats = PyMem_Malloc((all / COLUMNS + 1) * sizeof *floats);
    if (!floats) return PyErr_NoMemory();
    double sum = 0, max = 0;
    for (Py_ssize_t i = column; i < all; i += COLUMNS) {
        double sample = sample_at(table, i);
        if (isnan(sample)) continue;
        floats[count++] = sample;
        sum += sample;
        if (sample > max) max = sample;
    }
    PyObject *result = Py_BuildValue("y#dd", floats, count * (Py_ssize_t)sizeof *floats, sum, max);
    PyMem_Free(floats);
    return result;
}

static PyObject *bulk_count(PyObject *module, PyObject *args) {
    struct span table;
    unsigned char column;
    PyObject *edges;
    if (!PyArg_ParseTuple(args, "y#bO!", SPAN(table), &column, &PyTuple_Type, &edges)) return NULL;
    Py_ssize_t all = table.size / sizeof(double), last = PyTuple_Size(edges), at = 0;
    struct { double edge; Py_ssize_t count; } *buckets = PyMem_Calloc(last + 1, sizeof *buckets);
    if (!buckets) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < last && !PyErr_Occurred(); i++) buckets[i].edge = PyFloat_AsDouble(PyTuple_GetItem(edges, i));
    double sum = 0, max = 0;
    for (Py_ssize_t i = column; i < all; i += COLUMNS) {
        double sample = sample_at(table, i);
        if (isnan(sample)) continue;
        /* A sample is usually in the bucket of the one before, or near it. */
        while (at < last && sample > buckets[at].edge) at++;
        while (at > 0 && sample <= buckets[at - 1].edge) at--;
        buckets[at].count++;
        sum += sample;
        if (sample > max) max = sample;
    }
    PyObject *counts = PyErr_Occurred() ? NULL : PyList_New(last + 1);
    for (Py_ssize_t i = 0; counts && i <= last; i++) {
        PyObject *count = PyLong_FromSsize_t(buckets[i].count);
        if (!count || PyList_SetItem(counts, i, count)) Py_CLEAR(counts);
    }
    PyMem_Free(buckets);
    return Py_BuildValue("Ndd", counts, sum, max);
}

static PyMethodDef methods[] = {
    {"match", bulk_match, METH_VARARGS, NULL},
    {"lone", bulk_lone, METH_VARARGS, NULL},
    {"gaps", bulk_gaps, METH_VARARGS, NULL},
    {"stalls", bulk_stalls, METH_VARARGS, NULL},
    {"narrow", bulk_narrow, METH_VARARGS, NULL},
    {"count", bulk_count, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__bulk(void) {
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_bulk", .m_size = -1, .m_methods = methods};
    return PyModule_Create(&module);
}
