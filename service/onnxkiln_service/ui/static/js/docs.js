// The page at /docs: Swagger UI, over the API's description.

/** Swagger UI would take a form's empty fields along, as JSON, to the next content type. */
const forgetBody = (setContentType, { oas3Actions }) => (change) => {
  const { pathMethod } = change;
  oas3Actions.setRetainRequestBodyValueFlag({ value: false, pathMethod });
  oas3Actions.setRequestBodyValue({ value: undefined, pathMethod });
  return setContentType(change);
};

globalThis.SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  deepLinking: true,
  validatorUrl: null, // or it would send our address to its makers
  plugins: [{ statePlugins: { oas3: { wrapActions: { setRequestContentType: forgetBody } } } }],
});
