/* Brings a codec's LZ77 sequences to the execution kernels that all formats share. */
#ifndef THAW_OPENZL_EXECUTION_H
#define THAW_OPENZL_EXECUTION_H

#include "daemon/formats/openzl/node.h"

/* Arrays of one count and any widths. Literals that they leave come last. */
struct sequence_arrays {
    struct value literals, literal_lengths, match_lengths, offsets;
    bool by_elements;    /* they count the output's elements, and not bytes */
    bool never_empty;    /* no sequence has both lengths 0 */
    bool checks_offsets; /* even where there is no match */
};

/* Whether sequences that keep to whole elements of this output are better executed by elements. */
bool goes_by_elements(const struct node *node, const struct value *output);

/* The output has its size already, which the sequences must fill. */
void execute_arrays(const struct node *node, const struct sequence_arrays *arrays, struct value *output);

/* What a codec's own kernels have written (cl/lz/records.h). Unless they leave a fault, the spans are safe to
 * execute and fill the output, which is not empty. */
struct written_spans {
    buffer_index spans, records, literals;
    uint32_t count;
    bool by_elements;
};

void execute_spans(const struct node *node, struct written_spans written, struct value *output);

#endif
