/* Coverage-guided fuzzing of the compiled core's inner loop, for libFuzzer: `make fuzz-core`.
 *
 * An input's first byte chooses the framing, whether the read is late and the room for notes, and the rest is one read.
 */
#include "../proxy/tokengap/core/_pump.c"

#define CHECK(condition) ((condition) ? (void)0 : abort())

/* With buffers of the exact size, so that one byte too far is seen. */
static size_t payload_size_of(const char *data, size_t size, size_t *used) {
    size_t payload_size;
    char *payload = malloc(size);
    *used = whole_chunks(data, size, payload, &payload_size);
    CHECK(*used <= size && (*used ? payload_size + 5 <= *used : payload_size == 0));
    free(payload);
    return payload_size;
}

int LLVMFuzzerTestOneInput(const char *input, size_t size) {
    static int server[2], client[2];
    static char got[2 * READ_BYTES];
    if (!server[0]) CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, server) && !socketpair(AF_UNIX, SOCK_STREAM, 0, client));
    if (size < 2 || --size > READ_BYTES) return 0;
    const char *data = input + 1;
    struct stream s = {.running = true, .source = server[0], .sink = client[0], .leftover_sent = NOTHING_LEFT,
                       .chunked_in = input[0] & 1, .chunked_out = input[0] & 2,
                       .looked_at = clock_now(CLOCK_MONOTONIC) - (input[0] & 4) * 10, .usual = input[0] & 0xf8};
    size_t used = size, payload_size = s.chunked_in ? payload_size_of(data, size, &used) : size;

    blind_seconds = 10;
    most_bytes = 2 * READ_BYTES;
    CHECK(write(server[1], data, size) == (ssize_t)size);
    CHECK(relay(&s, 0) == (used == size));
    ssize_t sent = used ? read(client[1], got, sizeof got) : 0;

    /* The client got the whole chunks and no more, and every other byte is handed back. */
    size_t framed;
    if (s.chunked_in == s.chunked_out) CHECK(sent == (ssize_t)used && !memcmp(got, data, used));
    else if (s.chunked_in) CHECK(sent == (ssize_t)payload_size);
    else CHECK(payload_size_of(got, sent, &framed) == size && framed == (size_t)sent);
    size_t reads = (used > 0) + (used < size);
    size_t overhead = sizeof(struct note) + s.doubtful * (sizeof(struct note) + sizeof(struct doubt));
    CHECK(s.used == reads * overhead + payload_size + size - used);
    CHECK(s.used - s.last_note == sizeof(struct note) + (used < size ? size - used : payload_size));
    CHECK(!memcmp(s.notes + s.used - (size - used), data + used, size - used));
    free(s.notes);
    return 0;
}
