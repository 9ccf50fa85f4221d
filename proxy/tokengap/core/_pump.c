/* The compiled core: one thread that reads, writes and stamps flowing streams, and never takes the GIL.
 *
 * It passes on whole chunks for as long as the client takes them. At anything else it stops that stream and
 * says so, and Python goes on from the very byte. fast_path.py has the contract, and only native.py calls this.
 *
 * What must stay true:
 * - Bytes from the network are interpreted in `whole_chunks` and nowhere else.
 * - A slot's sockets are used only under its lock, while `running`. So after `stop` they may be closed.
 * - Slots are never freed, so a stale event costs one needless read at worst.
 * - Python holds a lock for a few assignments only, and so cannot hold up the thread.
 */
#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { READ_BYTES = 64 << 10, EVENTS = 1024, SIZE_DIGITS = 8, CLOCK_READINGS = 3, SLOTS_AT_ONCE = 256, NOTHING_LEFT = -1 };

/* One read, as timing/rows.py has it. Its payload follows. */
struct note { double arrived_at, sent_at; uint64_t size; };

/* What is known of a read whose stamp is in doubt. It is the payload of a note without times, before the read's. */
struct doubt { double looked_at; uint64_t reads, size, largest_segment, segments; };

struct slot {
    pthread_mutex_t lock;
    struct stream {
        bool running, chunked_in, chunked_out, doubtful;
        int source, sink, send_flags, error;
        int leftover_sent; /* unless NOTHING_LEFT, the last note is raw bytes, and this much was sent for them */
        unsigned long long reads;
        double watched_from, looked_at, arrived_at;
        char *notes;
        size_t used, capacity, last_note, usual; /* in bytes; `usual` is what was last taken */
    } stream;
};

/* Set once, by `open`. */
static int poller = -1, ticker = -1, stopped_pipe = -1;
static double tick_seconds, blind_seconds;
static Py_ssize_t most_bytes;

static _Atomic double polled_at; /* all that had arrived by then, in any stream, has been read */

/* Guarded by the GIL. */
static struct slot **slots; /* by the source's descriptor */
static size_t slot_count, stream_count;

static double seconds(struct timespec time) { return time.tv_sec + time.tv_nsec * 1e-9; }

static double clock_now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return seconds(time);
}

/* A reading that took long was preempted, or the clocks are slow to read here. The quickest of a few counts. */
static double wall_offset(void) {
    double offset = 0, quickest = INFINITY;
    for (int i = 0; i < CLOCK_READINGS && quickest >= 2e-5; i++) {
        double before = clock_now(CLOCK_MONOTONIC), wall = clock_now(CLOCK_REALTIME);
        double took = clock_now(CLOCK_MONOTONIC) - before;
        if (took < quickest) {
            quickest = took;
            offset = wall - (before + took / 2);
        }
    }
    return offset;
}

static int hex_digit(char c) {
    if (c >= '0' && c <= '9') return c - '0';
    if (c >= 'a' && c <= 'f') return c - 'a' + 10;
    return c >= 'A' && c <= 'F' ? c - 'A' + 10 : -1;
}

/* How many bytes at the start of `data` are whole, plain chunks. Their payload, which is shorter, is copied. */
static size_t whole_chunks(const char *data, size_t size, char *payload, size_t *payload_size) {
    size_t used = 0;
    for (*payload_size = 0;;) {
        size_t at = used, length = 0;
        while (at < size && at - used < SIZE_DIGITS && hex_digit(data[at]) >= 0)
            length = length * 16 + hex_digit(data[at++]);
        if (length == 0 || size - at < 4 || length > size - at - 4) return used;
        if (memcmp(data + at, "\r\n", 2) || memcmp(data + at + 2 + length, "\r\n", 2)) return used;
        memcpy(payload + *payload_size, data + at + 2, length);
        *payload_size += length;
        used = at + length + 4;
    }
}

static double looked_at(const struct stream *s) {
    double polled = polled_at;
    return s->running && polled > s->watched_from && polled > s->looked_at ? polled : s->looked_at;
}

static bool add_note(struct stream *s, struct note note, const void *payload, size_t size) {
    size_t needed = s->used + sizeof note + size;
    if (needed > s->capacity) {
        size_t capacity = needed < s->usual ? s->usual + needed : 2 * needed;
        char *notes = realloc(s->notes, capacity);
        if (!notes) {
            s->error = ENOMEM;
            return false;
        }
        s->notes = notes;
        s->capacity = capacity;
    }
    note.size = size;
    memcpy(s->notes + s->used, &note, sizeof note);
    memcpy(s->notes + s->used + sizeof note, payload, size);
    s->last_note = s->used;
    s->used = needed;
    return true;
}

static bool add_read(struct stream *s, struct note note, struct doubt doubt, const char *payload, size_t size) {
    s->doubtful |= doubt.looked_at != 0;
    return (!doubt.looked_at || add_note(s, (struct note){0}, &doubt, sizeof doubt)) && add_note(s, note, payload, size);
}

static struct note stamp(struct stream *s, struct msghdr *message, size_t size, double offset, struct doubt *doubt) {
    double now = clock_now(CLOCK_MONOTONIC), looked = looked_at(s);
    struct note note = {.arrived_at = now, .sent_at = now};
    struct cmsghdr *control = CMSG_FIRSTHDR(message);
    s->reads++;
    if (control && control->cmsg_type == SCM_TIMESTAMPNS) {
        struct timespec time;
        memcpy(&time, CMSG_DATA(control), sizeof time);
        note.arrived_at = seconds(time) - offset;
    }
    if (now > looked + blind_seconds || note.arrived_at > now || note.arrived_at < looked - blind_seconds) {
        struct tcp_info info = {0};
        getsockopt(s->source, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
        *doubt = (struct doubt){looked, s->reads, size, info.tcpi_advmss, info.tcpi_data_segs_in};
    } else if (note.arrived_at < s->arrived_at) {
        note.arrived_at = s->arrived_at;
    } else {
        s->arrived_at = note.arrived_at;
    }
    return note;
}

/* Read once and pass it on. Returns whether the stream can stay with us. */
static bool relay(struct stream *s, double offset) {
    static char data[READ_BYTES], other[READ_BYTES + 16]; /* `other` is `data` in the other framing */
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct timespec))];
    struct iovec into = {data, sizeof data};
    struct msghdr message = {.msg_iov = &into, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t size = recvmsg(s->source, &message, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return true;
    if (size < 0) s->error = errno;
    if (size <= 0) return false;

    const char *payload = s->chunked_in ? other : data, *out = s->chunked_in == s->chunked_out ? data : other;
    size_t payload_size = size;
    size_t used = s->chunked_in ? whole_chunks(data, size, other, &payload_size) : payload_size;
    size_t out_size = s->chunked_out ? used : payload_size;
    if (s->chunked_out && !s->chunked_in) {
        size_t line = sprintf(other, "%zx\r\n", used);
        memcpy(other + line, data, used);
        memcpy(other + line + used, "\r\n", 2);
        out_size = line + used + 2;
    }
    ssize_t sent = used ? send(s->sink, out, out_size, s->send_flags | MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
    struct doubt doubt = {0};
    struct note note = stamp(s, &message, size, offset, &doubt);

    if (used && sent == (ssize_t)out_size) {
        if (!add_read(s, note, doubt, payload, payload_size)) return false;
        if (used == (size_t)size) return s->used < (size_t)most_bytes;
        if (add_read(s, note, doubt, data + used, size - used)) s->leftover_sent = 0;
    } else if (add_read(s, note, doubt, data, size)) {
        s->leftover_sent = sent < 0 ? 0 : sent;
    }
    return false;
}

static void halt(struct stream *s) {
    s->looked_at = looked_at(s);
    s->running = false;
}

static void serve(struct slot *slot, double asked_at, double offset) {
    struct stream *s = &slot->stream;
    int stopped = -1;
    pthread_mutex_lock(&slot->lock);
    if (s->running && !relay(s, offset)) {
        halt(s);
        epoll_ctl(poller, EPOLL_CTL_DEL, stopped = s->source, NULL);
    } else if (s->running && asked_at > s->looked_at) {
        s->looked_at = asked_at;
    }
    pthread_mutex_unlock(&slot->lock);
    while (stopped >= 0 && write(stopped_pipe, &stopped, sizeof stopped) < 0 && errno == EINTR) {}
}

/* From Linux 6.12, a thread that asks for short slices runs as soon as it wakes. It needs no privilege. */
static void ask_for_short_slices(void) {
    struct { uint32_t size, policy; uint64_t flags; int32_t nice; uint32_t priority; uint64_t slice, unused[2]; } now = {0};
    if (syscall(SYS_sched_getattr, 0, &now, sizeof now, 0) || now.policy != SCHED_OTHER) return;
    now.slice = 100 * 1000;
    syscall(SYS_sched_setattr, 0, &now, 0);
}

static PyObject *pump_run(PyObject *module, PyObject *unused) {
    static struct epoll_event events[EVENTS];
    PyEval_SaveThread();
    ask_for_short_slices();
    for (;;) {
        double asked_at = clock_now(CLOCK_MONOTONIC);
        int count = epoll_wait(poller, events, EVENTS, -1);
        double offset = wall_offset();
        for (int i = 0; i < count; i++) {
            uint64_t ticks;
            if (events[i].data.ptr) serve(events[i].data.ptr, asked_at, offset);
            else while (read(ticker, &ticks, sizeof ticks) < 0 && errno == EINTR) {}
        }
        if (count >= 0 && count < EVENTS) polled_at = asked_at;
    }
    return NULL;
}

static PyObject *pump_open(PyObject *module, PyObject *args) {
    if (!PyArg_ParseTuple(args, "iddn", &stopped_pipe, &tick_seconds, &blind_seconds, &most_bytes)) return NULL;
    if ((poller = epoll_create1(EPOLL_CLOEXEC)) < 0
        || (ticker = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) < 0
        || epoll_ctl(poller, EPOLL_CTL_ADD, ticker, &(struct epoll_event){EPOLLIN, {NULL}}))
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

/* Ticks keep `polled_at` fresh while every stream is silent. */
static void set_ticking(bool on) {
    struct timespec every = {0, on ? tick_seconds * 1e9 : 0};
    timerfd_settime(ticker, 0, &(struct itimerspec){every, every}, NULL);
}

static struct slot *slot_of(long source) {
    if (source < 0) {
        PyErr_SetString(PyExc_ValueError, "not a descriptor");
        return NULL;
    }
    if ((size_t)source >= slot_count) {
        size_t count = 2 * (size_t)source + 1;
        struct slot **grown = reallocarray(slots, count, sizeof *slots);
        if (!grown) return (void *)PyErr_NoMemory();
        memset(grown + slot_count, 0, (count - slot_count) * sizeof *slots);
        slots = grown;
        slot_count = count;
    }
    if (!slots[source]) {
        static struct slot *spare, *end; /* side by side, slots stay in the processor's caches */
        if (spare == end) {
            struct slot *block = calloc(SLOTS_AT_ONCE, sizeof *block);
            if (!block) return (void *)PyErr_NoMemory();
            end = (spare = block) + SLOTS_AT_ONCE;
        }
        pthread_mutex_init(&(slots[source] = spare++)->lock, NULL);
    }
    return slots[source];
}

static PyObject *pump_start(PyObject *module, PyObject *args) {
    struct stream s = {.running = true, .watched_from = INFINITY, .leftover_sent = NOTHING_LEFT};
    int chunked_in, chunked_out;
    if (!PyArg_ParseTuple(args, "iiippKd", &s.source, &s.sink, &s.send_flags, &chunked_in, &chunked_out, &s.reads,
                          &s.looked_at))
        return NULL;
    s.chunked_in = chunked_in;
    s.chunked_out = chunked_out;
    struct slot *slot = slot_of(s.source);
    if (!slot) return NULL;
    pthread_mutex_lock(&slot->lock);
    slot->stream = s;
    pthread_mutex_unlock(&slot->lock);
    int error = epoll_ctl(poller, EPOLL_CTL_ADD, s.source, &(struct epoll_event){EPOLLIN, {slot}}) ? errno : 0;
    pthread_mutex_lock(&slot->lock);
    slot->stream.watched_from = clock_now(CLOCK_MONOTONIC);
    if (error) slot->stream.running = false;
    pthread_mutex_unlock(&slot->lock);
    if ((errno = error)) return PyErr_SetFromErrno(PyExc_OSError);
    if (!stream_count++) set_ticking(true);
    Py_RETURN_NONE;
}

static PyObject *pump_stop(PyObject *module, PyObject *source) {
    struct slot *slot = slot_of(PyLong_AsLong(source));
    if (!slot) return NULL;
    /* First, or the thread would spin on a socket that it may no longer read. */
    epoll_ctl(poller, EPOLL_CTL_DEL, PyLong_AsLong(source), NULL);
    pthread_mutex_lock(&slot->lock);
    halt(&slot->stream);
    pthread_mutex_unlock(&slot->lock);
    if (!--stream_count) set_ticking(false);
    Py_RETURN_NONE;
}

static PyObject *pump_take(PyObject *module, PyObject *source) {
    struct slot *slot = slot_of(PyLong_AsLong(source));
    if (!slot) return NULL;
    struct stream *s = &slot->stream;
    pthread_mutex_lock(&slot->lock);
    struct stream was = *s;
    double looked = looked_at(s);
    s->notes = NULL;
    s->usual = s->used;
    s->used = s->capacity = s->doubtful = 0;
    s->leftover_sent = NOTHING_LEFT;
    pthread_mutex_unlock(&slot->lock);

    PyObject *notes = PyBytes_FromStringAndSize(was.notes, was.used);
    free(was.notes);
    return Py_BuildValue("NnNKdii", notes, (Py_ssize_t)was.last_note, PyBool_FromLong(was.doubtful), was.reads, looked,
                         was.leftover_sent, was.error);
}

static PyMethodDef methods[] = {
    {"open", pump_open, METH_VARARGS, NULL},
    {"run", pump_run, METH_NOARGS, NULL},
    {"start", pump_start, METH_VARARGS, NULL},
    {"take", pump_take, METH_O, NULL},
    {"stop", pump_stop, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__pump(void) {
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_pump", .m_size = -1, .m_methods = methods};
    return PyModule_Create(&module);
}
