/* A paced source of chat events and its readers, in one thread with one clock.
 *
 *     load SOURCE_PORT
 *
 * Each line on standard input is a run: TARGET_PORT STREAMS RATE LENGTH WARMUP SECONDS PAUSE.
 * STREAMS readers ask again and again, PAUSE seconds apart, for LENGTH events at RATE a second.
 * It prints "start" after the warm-up, "end" after SECONDS, and then the results as JSON.
 *
 * It is in C, and never sleeps during a run, so that it is not what the figures measure.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { MAX_FD = 1 << 15, MAX_SAMPLES = 1 << 24, QUEUE = 1 << 16 };
enum kind { UNUSED, SOURCE, READER };
typedef long long nanos;

static struct connection {
    enum kind kind;
    unsigned generation;
    int left, have, digits, got_first, got_done;
    nanos asked_at, stamp;
    char tail[8], request[2048];
} connections[MAX_FD];

/* Every wait in one queue is as long as the others, so first in is first due. */
static struct queue {
    struct entry { nanos due; int fd; unsigned generation; } entries[QUEUE];
    unsigned head, end;
} events, asks;

static struct samples { float *micros; int count; } delays, ttfts, lateness;
static int poller, listener, target, length, measuring, requests, errors, opening;
static nanos period, pause_nanos;

static nanos now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static void sample(struct samples *s, nanos value) {
    if (measuring && s->count < MAX_SAMPLES) s->micros[s->count++] = value / 1e3;
}

static void push(struct queue *q, nanos due, int fd) {
    q->entries[q->end++ % QUEUE] = (struct entry){due, fd, connections[fd].generation};
}

static struct entry *pop_due(struct queue *q) {
    while (q->head != q->end && q->entries[q->head % QUEUE].due <= now()) {
        struct entry *e = &q->entries[q->head++ % QUEUE];
        if (e->generation == connections[e->fd].generation) return e;
    }
    return NULL;
}

static void watch(int fd, enum kind kind) {
    int on = 1;
    if (fd < 0 || fd >= MAX_FD) { perror("load: too many connections"); exit(1); }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    connections[fd] = (struct connection){.kind = kind, .generation = connections[fd].generation + 1, .digits = -1};
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

static void drop(int fd) {
    connections[fd].kind = UNUSED;
    connections[fd].generation++;
    close(fd);
}

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static void put(int fd, const char *data, int size) {
    if (send(fd, data, size, MSG_DONTWAIT) != size) shutdown(fd, SHUT_RDWR); /* its reader counts the error */
}

#define EVENT(delta, finish) \
    "data: {\"id\":\"chatcmpl-0123456789abcdef\",\"object\":\"chat.completion.chunk\",\"created\":1700000000," \
    "\"model\":\"m\",\"choices\":[{\"index\":0,\"delta\":" delta ",\"finish_reason\":" finish "}]}\n\n"

static void emit(int fd, nanos due, const char *head) {
    static const char ending[] = EVENT("{}", "\"stop\"") "data: [DONE]\n\n";
    char event[512], out[2048];
    int size = sprintf(event, EVENT("{\"content\":\"@%lld;\"}", "null"), now());
    size = sprintf(out, "%s%x\r\n%s\r\n", head, size, event);
    if (--connections[fd].left > 0) push(&events, due + period, fd);
    else size += sprintf(out + size, "%zx\r\n%s\r\n0\r\n\r\n", sizeof ending - 1, ending);
    put(fd, out, size);
}

static void read_request(int fd) {
    static const char health[] = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}";
    struct connection *c = &connections[fd];
    int size = recv(fd, c->request + c->have, sizeof c->request - 1 - c->have, MSG_DONTWAIT);
    if (size <= 0) { if (size == 0 || errno != EAGAIN) drop(fd); return; }
    c->request[c->have += size] = 0;
    char *body = strstr(c->request, "\r\n\r\n"), *declared = strcasestr(c->request, "content-length:");
    if (!body || (declared && (int)strlen(body + 4) < atoi(declared + 15))) return;
    c->have = 0;
    if (c->request[0] != 'P') { put(fd, health, sizeof health - 1); return; }
    /* The first answers are of random length, so that the streams do not all end together. */
    c->left = opening-- > 0 ? 1 + rand() % length : length;
    emit(fd, now(), "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
}

static void ask(int fd) {
    static const char body[] = "{\"messages\":[{\"role\":\"user\",\"content\":\"Hello\"}],\"model\":\"m\",\"stream\":true}";
    char out[512];
    int size = sprintf(out, "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer sk-bench\r\n"
                            "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s", sizeof body - 1, body);
    connections[fd].got_first = connections[fd].got_done = 0;
    connections[fd].asked_at = now();
    put(fd, out, size);
}

static void add_reader(void) {
    struct sockaddr_in address = loopback(target);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address)) { perror("load: connect"); exit(1); }
    watch(fd, READER);
    ask(fd);
}

static void read_answer(int fd) {
    static char buffer[8 + (1 << 16)];
    struct connection *c = &connections[fd];
    char *data = buffer + 8;
    int size = recv(fd, data, sizeof buffer - 8, MSG_DONTWAIT);
    nanos at = now();
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0 || (!c->got_first && size > 9 && !memcmp(data, "HTTP/1.1 ", 9) && data[9] != '2')) {
        errors += !c->got_done;
        drop(fd);
        add_reader();
        return;
    }
    for (int i = 0; i < size; i++) {
        if (data[i] == '@') c->digits = c->stamp = 0;
        else if (c->digits < 0) continue;
        else if (data[i] >= '0' && data[i] <= '9' && c->digits++ < 18) c->stamp = c->stamp * 10 + data[i] - '0';
        else {
            if (data[i] == ';' && c->got_first) sample(&delays, at - c->stamp);
            else if (data[i] == ';') sample(&ttfts, at - c->asked_at);
            c->got_first = 1;
            c->digits = -1;
        }
    }
    memcpy(buffer, c->tail, 8);
    memcpy(c->tail, buffer + size, 8);
    c->got_done |= memmem(buffer + 3, size + 5, "[DONE]", 6) != NULL;
    if (c->got_done && !memcmp(c->tail + 1, "\r\n0\r\n\r\n", 7)) {
        requests += measuring;
        push(&asks, at + pause_nanos, fd);
    }
}

/* Returns whether standard input is readable. */
static int poll_once(int milliseconds) {
    struct epoll_event ready[64];
    int input = 0, count = epoll_wait(poller, ready, 64, milliseconds);
    for (int i = 0; i < count; i++) {
        int fd = ready[i].data.fd;
        if (fd == 0) input = 1;
        else if (fd == listener) watch(accept(listener, NULL, NULL), SOURCE);
        else if (connections[fd].kind == SOURCE) read_request(fd);
        else if (connections[fd].kind == READER) read_answer(fd);
    }
    return input;
}

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static void print_samples(const char *name, struct samples *s) {
    double sum = 0;
    qsort(s->micros, s->count, sizeof(float), ascending);
    for (int i = 0; i < s->count; i++) sum += s->micros[i];
    printf("\"%s_count\": %d, ", name, s->count);
    if (s->count)
        printf("\"%s_p50\": %.1f, \"%s_p99\": %.1f, \"%s_mean\": %.1f, ", name, s->micros[s->count / 2], name,
               s->micros[(int)(s->count * 0.99)], name, sum / s->count);
    s->count = 0;
}

static void run(int streams, double warmup, double seconds) {
    nanos began = now(), start = began + warmup * 1e9, end = start + seconds * 1e9, next_reader = began;
    int readers = 0;
    opening = streams;
    requests = errors = 0;
    for (nanos at = began; at < end; at = now()) {
        struct entry *e;
        if (readers < streams && at >= next_reader) { /* at random moments in the warm-up's first half */
            add_reader();
            readers++;
            next_reader += warmup * 1e9 / streams * drand48();
        }
        if (!measuring && at >= start) { measuring = 1; puts("start"); fflush(stdout); }
        for (int i = 0; i < 16 && (e = pop_due(&events)); i++) {
            sample(&lateness, now() - e->due);
            emit(e->fd, e->due, "");
        }
        if ((e = pop_due(&asks))) ask(e->fd);
        poll_once(0);
    }
    measuring = 0;
    puts("end");
    fflush(stdout);
    printf("{");
    print_samples("delay", &delays);
    print_samples("ttft", &ttfts);
    print_samples("lateness", &lateness);
    printf("\"requests\": %d, \"errors\": %d}\n", requests, errors);
    fflush(stdout);
    for (int fd = 0; fd < MAX_FD; fd++)
        if (connections[fd].kind != UNUSED) drop(fd);
    events.head = events.end;
    asks.head = asks.end;
}

int main(int argc, char **argv) {
    if (argc != 2) { fputs("usage: load SOURCE_PORT\n", stderr); return 2; }
    struct sockaddr_in address = loopback(atoi(argv[1]));
    int on = 1, streams;
    double rate, warmup, seconds, pause_seconds;
    char line[256];
    signal(SIGPIPE, SIG_IGN);
    delays.micros = malloc(MAX_SAMPLES * sizeof(float));
    ttfts.micros = malloc(MAX_SAMPLES * sizeof(float));
    lateness.micros = malloc(MAX_SAMPLES * sizeof(float));
    poller = epoll_create1(0);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 4096)) { perror("load"); return 1; }
    epoll_ctl(poller, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN, {.fd = listener}});
    epoll_ctl(poller, EPOLL_CTL_ADD, 0, &(struct epoll_event){EPOLLIN, {.fd = 0}});
    for (;;) {
        length = 1; /* between runs, for health checks and for filling labels */
        while (!poll_once(-1)) {}
        if (!fgets(line, sizeof line, stdin)) return 0;
        if (sscanf(line, "%d %d %lf %d %lf %lf %lf", &target, &streams, &rate, &length, &warmup, &seconds, &pause_seconds) != 7) return 2;
        period = 1e9 / rate;
        pause_nanos = pause_seconds * 1e9;
        run(streams, warmup, seconds);
    }
}
