/* A paced source of chat events and its readers, in one thread with one clock.
 *
 *     load SOURCE_PORT TLS_SOURCE_PORT KEY_AND_CERTIFICATE
 *
 * Each line on standard input is a run:
 *
 *     TARGET_PORT STREAMS RATE LENGTH WARMUP SECONDS PAUSE LOCKSTEP TLS NAPS NEWCOMER PADDED NUMBERED
 *
 * STREAMS readers ask again and again, PAUSE seconds apart, for LENGTH events at RATE a second. The last six
 * are 0 or 1: all streams emit together, as a GPU's batch does; readers speak TLS; it sleeps when it is idle;
 * one more reader asks for one event at random moments, about 50 times a second, and its round trips are timed;
 * each event has random padding, as OpenAI's chat completions do; each event has a number, and so must be parsed.
 * It prints "start" after the warm-up, "end" after SECONDS, and then the results as JSON.
 *
 * It is in C, and without NAPS never sleeps during a run, so that it is not what the figures measure.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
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
    SSL *tls;
    int left, have, digits, got_first, got_done, is_newcomer;
    nanos asked_at, stamp;
    char tail[8], request[2048];
} connections[MAX_FD];

/* Every wait in one queue is as long as the others, so first in is first due. */
static struct queue {
    struct entry { nanos due; int fd; unsigned generation; } entries[QUEUE];
    unsigned head, end;
} events, asks, newcomer_asks;

static struct samples { float *micros; int count; } delays, ttfts, round_trips, lateness;
static int poller, listener, tls_listener, target, length, measuring, requests, errors, opening;
static int lockstep, readers_use_tls, naps, with_newcomer, padded, numbered;
static SSL_CTX *tls_context;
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

static int is_due(struct queue *q) { return q->head != q->end && q->entries[q->head % QUEUE].due <= now(); }

static struct entry *pop_due(struct queue *q) {
    while (is_due(q)) {
        struct entry *e = &q->entries[q->head++ % QUEUE];
        if (e->generation == connections[e->fd].generation) return e;
    }
    return NULL;
}

static void watch(int fd, enum kind kind, int tls) {
    int on = 1;
    if (fd < 0 || fd >= MAX_FD) { perror("load: too many connections"); exit(1); }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    connections[fd] = (struct connection){.kind = kind, .generation = connections[fd].generation + 1, .digits = -1};
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
    fcntl(fd, F_SETFL, O_NONBLOCK);
    if (!tls) return;
    SSL_set_fd(connections[fd].tls = SSL_new(tls_context), fd);
    (kind == SOURCE ? SSL_set_accept_state : SSL_set_connect_state)(connections[fd].tls);
}

static void drop(int fd) {
    connections[fd].kind = UNUSED;
    connections[fd].generation++;
    SSL_free(connections[fd].tls);
    close(fd);
}

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static void put(int fd, const char *data, int size) {
    SSL *tls = connections[fd].tls;
    if ((tls ? SSL_write(tls, data, size) : send(fd, data, size, 0)) != size)
        shutdown(fd, SHUT_RDWR); /* its reader counts the error */
}

/* 0 at the end or an error, and -1 if there is nothing yet. */
static int get(int fd, char *data, int size) {
    SSL *tls = connections[fd].tls;
    if (tls) ERR_clear_error();
    int got = tls ? SSL_read(tls, data, size) : recv(fd, data, size, 0);
    if (got > 0) return got;
    return -(tls ? SSL_get_error(tls, got) == SSL_ERROR_WANT_READ : got < 0 && errno == EAGAIN);
}

#define EVENT(delta, finish) \
    "data: {\"id\":\"chatcmpl-0123456789abcdef\",\"object\":\"chat.completion.chunk\",\"created\":1700000000," \
    "\"model\":\"m\",\"choices\":[{\"index\":0,\"delta\":" delta ",\"finish_reason\":" finish "}]}\n\n"

static void emit(int fd, nanos due, const char *head) {
    static const char ending[] = EVENT("{}", "\"stop\"") "data: [DONE]\n\n";
    char event[512], out[2048];
    int size = sprintf(event, EVENT("{\"content\":\"@%lld;\"}", "null"), now());
    if (padded) size += sprintf(event + size - 3, ",\"obfuscation\":\"%x\"}\n\n", rand()) - 3;
    if (numbered) size += sprintf(event + size - 3, ",\"sequence_number\":%d}\n\n", rand()) - 3;
    size = sprintf(out, "%s%x\r\n%s\r\n", head, size, event);
    if (--connections[fd].left > 0) push(&events, due + period - (lockstep ? due % period : 0), fd);
    else size += sprintf(out + size, "%zx\r\n%s\r\n0\r\n\r\n", sizeof ending - 1, ending);
    put(fd, out, size);
}

static void read_request(int fd) {
    static const char health[] = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}";
    struct connection *c = &connections[fd];
    int size = get(fd, c->request + c->have, sizeof c->request - 1 - c->have);
    if (size == 0) drop(fd);
    if (size <= 0) return;
    c->request[c->have += size] = 0;
    char *body = strstr(c->request, "\r\n\r\n"), *declared = strcasestr(c->request, "content-length:");
    if (!body || (declared && (int)strlen(body + 4) < atoi(declared + 15))) return;
    c->have = 0;
    if (c->request[0] != 'P') { put(fd, health, sizeof health - 1); return; }
    /* The first answers are of random length, so that the streams do not all end together. */
    c->left = strstr(body, "Brief") ? 1 : opening-- > 0 ? 1 + rand() % length : length;
    emit(fd, now(), "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
}

static void ask(int fd) {
    char body[128], out[512];
    sprintf(body, "{\"messages\":[{\"role\":\"user\",\"content\":\"%s\"}],\"model\":\"m\",\"stream\":true}",
            connections[fd].is_newcomer ? "Brief" : "Hello");
    int size = sprintf(out, "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer sk-bench\r\n"
                            "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s", strlen(body), body);
    connections[fd].got_first = connections[fd].got_done = 0;
    connections[fd].asked_at = now();
    put(fd, out, size);
}

static void add_reader(int is_newcomer) {
    struct sockaddr_in address = loopback(target);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address)) { perror("load: connect"); exit(1); }
    watch(fd, READER, readers_use_tls);
    connections[fd].is_newcomer = is_newcomer;
    if (readers_use_tls) SSL_do_handshake(connections[fd].tls);
    else ask(fd);
}

static void read_answer(int fd) {
    static char buffer[8 + (1 << 16)];
    struct connection *c = &connections[fd];
    char *data = buffer + 8;
    int size = get(fd, data, sizeof buffer - 8);
    nanos at = now();
    if (size < 0 && !c->asked_at && SSL_is_init_finished(c->tls)) ask(fd);
    if (size < 0) return;
    if (size == 0 || (!c->got_first && size > 9 && !memcmp(data, "HTTP/1.1 ", 9) && data[9] != '2')) {
        errors += !c->got_done;
        drop(fd);
        add_reader(c->is_newcomer);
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
    if (!c->got_done || memcmp(c->tail + 1, "\r\n0\r\n\r\n", 7)) return;
    if (c->is_newcomer) {
        sample(&round_trips, at - c->asked_at);
        push(&newcomer_asks, at + 40e6 * drand48(), fd);
    } else {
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
        else if (fd == listener || fd == tls_listener) watch(accept(fd, NULL, NULL), SOURCE, fd == tls_listener);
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
        printf("\"%1$s_p50\": %2$.1f, \"%1$s_p90\": %3$.1f, \"%1$s_p99\": %4$.1f, \"%1$s_mean\": %5$.1f, ", name,
               s->micros[s->count / 2], s->micros[s->count * 9 / 10], s->micros[(int)(s->count * 0.99)], sum / s->count);
    s->count = 0;
}

static void run(int streams, double warmup, double seconds) {
    nanos began = now(), start = began + warmup * 1e9, end = start + seconds * 1e9, next_reader = began;
    int readers = 0;
    opening = streams;
    requests = errors = 0;
    if (with_newcomer) add_reader(1);
    for (nanos at = began; at < end; at = now()) {
        struct entry *e;
        if (readers < streams && at >= next_reader) { /* at random moments in the warm-up's first half */
            add_reader(0);
            readers++;
            next_reader += warmup * 1e9 / streams * drand48();
        }
        if (!measuring && at >= start) { measuring = 1; puts("start"); fflush(stdout); }
        for (int i = 0; i < 16 && (e = pop_due(&events)); i++) {
            sample(&lateness, now() - e->due);
            emit(e->fd, e->due, "");
        }
        if ((e = pop_due(&asks)) || (e = pop_due(&newcomer_asks))) ask(e->fd);
        poll_once(naps && !is_due(&events) && !is_due(&asks));
    }
    measuring = 0;
    puts("end");
    fflush(stdout);
    printf("{");
    print_samples("delay", &delays);
    print_samples("ttft", &ttfts);
    print_samples("round_trip", &round_trips);
    print_samples("lateness", &lateness);
    printf("\"requests\": %d, \"errors\": %d}\n", requests, errors);
    fflush(stdout);
    for (int fd = 0; fd < MAX_FD; fd++)
        if (connections[fd].kind != UNUSED) drop(fd);
    events.head = events.end;
    asks.head = asks.end;
    newcomer_asks.head = newcomer_asks.end;
}

static int listen_on(const char *port) {
    struct sockaddr_in address = loopback(atoi(port));
    int on = 1, fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) || listen(fd, 4096)) { perror("load"); exit(1); }
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
    return fd;
}

int main(int argc, char **argv) {
    if (argc != 4) { fputs("usage: load SOURCE_PORT TLS_SOURCE_PORT KEY_AND_CERTIFICATE\n", stderr); return 2; }
    int streams;
    double rate, warmup, seconds, pause_seconds;
    char line[256];
    signal(SIGPIPE, SIG_IGN);
    delays.micros = malloc(MAX_SAMPLES * sizeof(float));
    ttfts.micros = malloc(MAX_SAMPLES * sizeof(float));
    round_trips.micros = malloc(MAX_SAMPLES * sizeof(float));
    lateness.micros = malloc(MAX_SAMPLES * sizeof(float));
    poller = epoll_create1(0);
    listener = listen_on(argv[1]);
    tls_listener = listen_on(argv[2]);
    tls_context = SSL_CTX_new(TLS_method());
    SSL_CTX_use_certificate_chain_file(tls_context, argv[3]);
    SSL_CTX_use_PrivateKey_file(tls_context, argv[3], SSL_FILETYPE_PEM);
    epoll_ctl(poller, EPOLL_CTL_ADD, 0, &(struct epoll_event){EPOLLIN, {.fd = 0}});
    for (;;) {
        length = 1; /* between runs, for health checks and for filling labels */
        while (!poll_once(-1)) {}
        if (!fgets(line, sizeof line, stdin)) return 0;
        if (sscanf(line, "%d %d %lf %d %lf %lf %lf %d %d %d %d %d %d", &target, &streams, &rate, &length, &warmup,
                   &seconds, &pause_seconds, &lockstep, &readers_use_tls, &naps, &with_newcomer, &padded,
                   &numbered) != 13)
            return 2;
        period = 1e9 / rate;
        pause_nanos = pause_seconds * 1e9;
        run(streams, warmup, seconds);
    }
}
