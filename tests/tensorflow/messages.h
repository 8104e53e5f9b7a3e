/* Reads and writes just enough of protobuf's wire format for the clients to look into messages and to make them. */
#ifndef MESSAGES_H
#define MESSAGES_H
#include "client.h"

typedef struct {
  const unsigned char *data;
  size_t length;
  uint64_t number; /* of a varint */
} Field;

static inline Field contents(const TF_Buffer *buffer) { return (Field){(const unsigned char *)buffer->data, buffer->length, 0}; }

static inline uint64_t take_varint(Field *rest) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    unsigned char byte = *rest->data++;
    rest->length--;
    value |= (uint64_t)(byte & 127) << shift;
    if (byte < 128) return value;
  }
}

/* Takes the next field with this tag from `rest`. Its data is NULL if there is none. */
static inline Field take(Field *rest, int tag) {
  while (rest->length) {
    uint64_t key = take_varint(rest), type = key & 7, number = type == 0 || type == 2 ? take_varint(rest) : 0;
    Field found = {rest->data, type == 2 ? number : type == 1 ? 8 : type == 5 ? 4 : 0, number};
    rest->data += found.length;
    rest->length -= found.length;
    if (key >> 3 == (uint64_t)tag) return found;
  }
  return (Field){0};
}

static inline Field field(Field message, int tag) { return take(&message, tag); }

#define EACH(item, message, tag) for (Field rest_ = message, item; (item = take(&rest_, tag)).data;)
/* The arguments of "%.*s". */
#define TEXT(f) (int)(f).length, (f).data ? (const char *)(f).data : ""

static inline int count(Field message, int tag) {
  int total = 0;
  EACH(item, message, tag) total++;
  return total;
}

static inline int is(Field text, const char *expected) {
  return text.length == strlen(expected) && memcmp(text.data, expected, text.length) == 0;
}

/* The message with this tag whose first field is `name`. */
static inline Field named(Field message, int tag, const char *name) {
  EACH(item, message, tag) if (is(field(item, 1), name)) return item;
  return (Field){0};
}

static inline void show_bytes(const char *label, Field bytes) {
  printf("%s:", label);
  for (size_t i = 0; i < bytes.length; i++) printf(" %02x", bytes.data[i]);
  printf("\n");
}

/* A NodeDef without its attrs. */
static inline void show_node_def(const char *label, Field node) {
  printf("%s: %.*s = %.*s(", label, TEXT(field(node, 1)), TEXT(field(node, 2)));
  EACH(input, node, 3) printf(" %.*s", TEXT(input));
  printf(" ) on '%.*s'\n", TEXT(field(node, 4)));
}

/* An OpDef without its attrs. */
static inline void show_op_def(const char *label, Field op) {
  printf("%s: %.*s, stateful %d\n", label, TEXT(field(op, 1)), (int)field(op, 17).number);
  for (int tag = 2; tag <= 3; tag++) EACH(arg, op, tag) {
      printf("  %s %.*s: type %d, attrs '%.*s' '%.*s' '%.*s'\n", tag == 2 ? "in" : "out", TEXT(field(arg, 1)),
             (int)field(arg, 3).number, TEXT(field(arg, 4)), TEXT(field(arg, 5)), TEXT(field(arg, 6)));
    }
  EACH(name, op, 20) printf("  control %.*s\n", TEXT(name));
}

/* The pointer and the length of a string literal, which may hold zeros. */
#define BYTES(literal) literal, sizeof literal - 1
#define BUFFER(literal) (&(TF_Buffer){BYTES(literal), NULL})
#define GARBAGE "\xff\xff\xff"
#endif
